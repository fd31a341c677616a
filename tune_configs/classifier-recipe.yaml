description: The search behind the classifier's cpu preset. A third of the patients validate, to steady the ranking.
task: classify
searcher: optuna
trials: 24
set: {data.validation_fraction: 0.33}
space:
  classifier.width: {choice: [64, 128, 256]}
  classifier.dropout: {uniform: [0, 0.5]}
  classifier.shortcut_pace: {log_uniform: [1.5, 20]}
  td.learning_rate: {log_uniform: [1e-4, 1e-3]}
  td.td_weight: {log_uniform: [0.3, 10]}
  td.discount: {choice: [0, 0.5]}
  td.focus_negative: {choice: [0, 1]}
  priors.epochs: {choice: [0, 1, 2]}
