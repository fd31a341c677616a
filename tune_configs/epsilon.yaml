description: >-
  The floor of the chance of exploring. Trials are ranked on the Q head, which learns only from the calls that were
  tried.
task: classify
metric: q_mean_auc
while_searching: {classifier.probe_share: 0} # The probe tries both calls, so it would hide the differences.
space:
  td.epsilon_min: [0.0, 0.1, 0.2, 0.3, 0.5, 1.0]
seeds: [0, 1, 2]
measure: [test]
