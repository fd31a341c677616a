description: The weighted, penalised reward against plain self-critical BLEU-4, and against no penalty factor.
task: report
set:
  policy_gradient.baseline: greedy
  reward: {weights: {bleu_4: 5, meteor: 1, rouge_l: 5, net_benefit: 0}, penalty_exponent: 2}
variants:
  weighted and penalised:
    paper: {bleu_1: 0.497, bleu_4: 0.194, meteor_1_5: 0.202, rouge_l: 0.395}
  BLEU-4 alone:
    set: {reward.weights: {meteor: 0, rouge_l: 0}, reward.penalty_exponent: null}
    paper: {bleu_1: 0.458, bleu_4: 0.193, meteor_1_5: 0.182, rouge_l: 0.382}
  no penalty factor:
    set: {reward.penalty_exponent: null}
seeds: [0, 1, 2]
measure: [test]
