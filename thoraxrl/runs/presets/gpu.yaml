# The cpu recipes with larger networks, a trained backbone and more epochs. Not yet tuned on a GPU.
report:
  augment: {kind: jitter}
  backbone: {name: swin_tiny_patch4_window7_224.ms_in1k}
  decoding: {beams: 1}
  reward: {weights: {findings: 3}}
  cross_entropy: {epochs: 20, batch_size: 32, learning_rate: 3e-4, backbone_factor: 0.1}
  policy_gradient:
    {epochs: 10, batch_size: 32, learning_rate: 5e-5, backbone_factor: 0.1, baseline: leave_one_out, samples: 5}

classify:
  images: {size: 448}
  augment: {kind: jitter}
  backbone: {name: swin_tiny_patch4_window7_224.ms_in1k}
  episode_length: 2
  priors: {epochs: 1, batch_size: 64, learning_rate: 1e-3, backbone_factor: 0}
  td: {epochs: 8, batch_size: 32, learning_rate: 5e-4, backbone_factor: 0.2, exploration: per_label, replay_ratio: 0.5}
