description: Do the memory and the penalty factor help the writer? It scores no test split, so it can choose a preset.
task: report
variants:
  no memory: {set: {writer.memory_slots: 0, reward.penalty_exponent: 2}}
  memory: {set: {writer.memory_slots: 3, reward.penalty_exponent: 2}}
  no memory, no penalty factor: {set: {writer.memory_slots: 0, reward.penalty_exponent: null}}
  no memory, no RL: {set: {writer.memory_slots: 0, policy_gradient.epochs: 0}}
  memory, no RL: {set: {writer.memory_slots: 3, policy_gradient.epochs: 0}}
seeds: [0, 1, 2]
