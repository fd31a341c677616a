description: The three weights of the reward and the penalty's exponent. All trials share one cross-entropy stage.
task: report
searcher: optuna
trials: 24
scheduler: asha
space:
  reward.weights.bleu_4: {uniform: [0.1, 10]}
  reward.weights.meteor: {uniform: [0.1, 10]}
  reward.weights.rouge_l: {uniform: [0.1, 10]}
  reward.penalty_exponent: {uniform: [0, 4]}
