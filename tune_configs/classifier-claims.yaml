description: >-
  Do rewards, labels, the prior agents and exploration help the agents? The probe is off, since it would hide the
  differences. It scores no test split, so it can choose a preset. A third of the patients validate, to steady the
  ranking.
task: classify
while_searching: {data.validation_fraction: 0.33, classifier.probe_share: 0}
set: {td.supervised_weight: null, td.exploration: per_label, classifier.q_logits: true, priors.epochs: 0}
variants:
  rewards alone: {}
  labels alone: {set: {td.td_weight: 0}}
  rewards and labels: {set: {td.supervised_weight: 1}}
  squared TD error: {set: {classifier.q_logits: false}}
  no priors: {set: {classifier.priors: []}}
  a priors' stage: {set: {priors.epochs: 2}}
  no exploration: {set: {td.epsilon_start: 0, td.epsilon_min: 0}}
  the paper's way of exploring: {set: {td.exploration: swap_top}}
seeds: [0, 1, 2]
