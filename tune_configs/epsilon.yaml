description: The floor of the chance of exploring. The trials of each seed share one priors' stage.
task: classify
while_searching: {classifier.probe_share: 0} # The probe would hide the differences.
space:
  td.epsilon_min: [0.0, 0.1, 0.2, 0.3, 0.5, 1.0]
seeds: [0, 1, 2]
measure: [test]
