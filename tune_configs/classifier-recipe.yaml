description: >-
  The agents' sizes and rates. It tunes them without the probe, which would hide their
  differences. A third of the patients validate, to steady the ranking.
task: classify
searcher: optuna
trials: 16
while_searching: {data.validation_fraction: 0.33, classifier.probe_share: 0}
space:
  classifier.width: {choice: [64, 128, 256]}
  classifier.dropout: {uniform: [0, 0.4]}
  td.learning_rate: {log_uniform: [3e-4, 3e-3]}
  td.discount: {choice: [0, 0.5]}
  priors.epochs: {choice: [0, 2]}
