# The settings of the two papers. docs/methods.md says what we chose where they are silent.
report:
  backbone: {name: swin_base_patch4_window7_224.ms_in22k_ft_in1k}
  text: {protocol: published, min_count: 3, max_tokens: 60}
  writer: {width: 512, heads: 8, feed_forward: 512, encoder_layers: 3, decoder_layers: 3, memory_slots: 3}
  decoding: {beams: 3}
  reward: {weights: {bleu_4: 5, meteor: 1, rouge_l: 5}, penalty_exponent: 2}
  cross_entropy: {epochs: 100, batch_size: 16, learning_rate: 5e-5, weight_decay: 0, schedule: constant, warmup: 0}
  policy_gradient:
    {epochs: 100, batch_size: 10, learning_rate: 5e-5, weight_decay: 0, schedule: constant, warmup: 0,
     baseline: greedy, samples: 1}

classify:
  images: {size: 512, normalise: image}
  augment: {kind: randaugment, flip: true}
  backbone: {name: resnet50.a1_in1k}
  classifier: {layers: 2, heads: 4}
  priors: {epochs: 5, batch_size: 32, learning_rate: 1e-3, backbone_factor: 0.1, weight_decay: 1e-2}
  td:
    {epochs: 20, batch_size: 32, learning_rate: 1e-3, backbone_factor: 0.1, weight_decay: 1e-2,
     focus_positive: 0, focus_negative: 1, exploration: swap_top, epsilon_min: 0.2}
