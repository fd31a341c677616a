description: A share of the training patients. Validation and test stay whole.
task: classify
space:
  data.train_fraction: [0.2, 0.4, 0.6, 0.8, 1.0]
seeds: [0, 1, 2]
measure: [test]
