description: The search behind the writer's cpu preset. All trials share one cross-entropy stage.
task: report
space:
  reward.weights.bleu_4: [10, 25]
  policy_gradient.learning_rate: [3e-4, 8e-4]
