description: >-
  Do RL, the prior agents and exploration help the agents? The probe is off, since it would hide the differences.
  It scores no test split, so it can choose a preset. A third of the patients validate, to steady the ranking.
task: classify
while_searching: {data.validation_fraction: 0.33, classifier.probe_share: 0}
set: {td.td_weight: 0.2, td.exploration: per_label}
variants:
  everything: {}
  no RL: {set: {td.td_weight: 0}}
  RL at the paper's weight: {set: {td.td_weight: 1}}
  no priors: {set: {classifier.priors: [], priors.epochs: 0}}
  no priors' stage: {set: {priors.epochs: 0}}
  epsilon falls to 0: {set: {td.epsilon_min: 0}}
  epsilon stays 1: {set: {td.epsilon_min: 1}}
  the paper's way of exploring: {set: {td.exploration: swap_top}}
seeds: [0, 1, 2]
