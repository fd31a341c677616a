description: Each agent, the RL losses, the priors' stage and the discount, on or off. The paper's figures are on all of NIH.
task: classify
while_searching: {classifier.probe_share: 0} # The probe would hide the differences.
set: {td.supervised_weight: 1, td.discount: 0.5, priors.epochs: 5} # The paper's method, whatever the preset's.
variants:
  everything:
    paper: {mean_auc: 0.866}
  no RL: # It still replays, so it has as many supervised passes as the others.
    set: {td.td_weight: 0}
    paper: {mean_auc: 0.837}
  no priors' stage:
    set: {priors.epochs: 0}
    paper: {mean_auc: 0.856}
  no discount: {set: {td.discount: 0}}
  semantic and diagnostic: {set: {classifier.priors: [semantic]}}
  visual and diagnostic: {set: {classifier.priors: [visual]}}
  semantic and visual: {set: {classifier.diagnostic: false}}
  diagnostic alone: {set: {classifier.priors: [], priors.epochs: 0}}
  semantic alone: {set: {classifier.priors: [semantic], classifier.diagnostic: false}}
  visual alone: {set: {classifier.priors: [visual], classifier.diagnostic: false}}
seeds: [0, 1, 2]
measure: [test]
