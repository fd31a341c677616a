description: How many slots should the relational memory have? As in the paper, with cross-entropy alone.
task: report
set:
  policy_gradient.epochs: 0
space:
  writer.memory_slots: [1, 2, 3, 4, 5, 6]
seeds: [0, 1, 2]
