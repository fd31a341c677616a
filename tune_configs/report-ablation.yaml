description: What the memory and the RL stage each add. The paper's figures are on IU X-ray, with Swin-B.
task: report
set: {writer.memory_slots: 3}
variants:
  base:
    set: {writer.memory_slots: 0, policy_gradient.epochs: 0}
    paper: {bleu_1: 0.480, bleu_4: 0.163, meteor_1_5: 0.196, rouge_l: 0.367}
  with memory:
    set: {policy_gradient.epochs: 0}
    paper: {bleu_1: 0.475, bleu_4: 0.189, meteor_1_5: 0.197, rouge_l: 0.398}
  with memory and RL:
    paper: {bleu_1: 0.497, bleu_4: 0.194, meteor_1_5: 0.202, rouge_l: 0.395}
seeds: [0, 1, 2]
measure: [test]
