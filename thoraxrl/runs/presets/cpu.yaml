# For two cores and a few thousand studies.
report:
  backbone: {name: swin_tiny_patch4_window7_224.ms_in1k, frozen: true}
  writer: {width: 256, feed_forward: 512, encoder_layers: 1}
  decoding: {beams: 1}
  reward: {weights: {findings: 3}}
  cross_entropy: {epochs: 8, batch_size: 16, learning_rate: 7e-4}
  policy_gradient:
    {epochs: 5, batch_size: 16, learning_rate: 1.5e-4, baseline: leave_one_out, samples: 5, cross_entropy_weight: 0.005}

classify:
  backbone: {name: swin_tiny_patch4_window7_224.ms_in1k}
  augment: {kind: jitter}
  priors: {epochs: 1, batch_size: 32, learning_rate: 1e-3, backbone_factor: 0}
  td: {epochs: 5, batch_size: 16, learning_rate: 5e-4, backbone_factor: 0.2, exploration: per_label, replay_ratio: 0.5}
