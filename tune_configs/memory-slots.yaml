description: How many slots should the relational memory have? As in the paper, with cross-entropy alone.
task: report
while_searching:
  policy_gradient.epochs: 0
variants:
  no memory:
    set: {writer.memory_slots: 0}
    paper: {bleu_1: 0.480, bleu_4: 0.163, meteor_1_5: 0.196, rouge_l: 0.367}
  1 slot:
    set: {writer.memory_slots: 1}
    paper: {bleu_1: 0.499, bleu_4: 0.156, meteor_1_5: 0.187, rouge_l: 0.373}
  2 slots:
    set: {writer.memory_slots: 2}
    paper: {bleu_1: 0.478, bleu_4: 0.159, meteor_1_5: 0.198, rouge_l: 0.364}
  3 slots:
    set: {writer.memory_slots: 3}
    paper: {bleu_1: 0.475, bleu_4: 0.188, meteor_1_5: 0.197, rouge_l: 0.395}
  4 slots:
    set: {writer.memory_slots: 4}
    paper: {bleu_1: 0.467, bleu_4: 0.173, meteor_1_5: 0.195, rouge_l: 0.368}
  5 slots:
    set: {writer.memory_slots: 5}
    paper: {bleu_1: 0.439, bleu_4: 0.152, meteor_1_5: 0.178, rouge_l: 0.339}
  6 slots:
    set: {writer.memory_slots: 6}
    paper: {bleu_1: 0.443, bleu_4: 0.165, meteor_1_5: 0.180, rouge_l: 0.357}
seeds: [0, 1, 2]
measure: [test]
