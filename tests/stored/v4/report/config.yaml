format_version: 3
task: report
seed: 0
select_by: reward
select_from: all
labeller: rules
data:
  path: data
  reader: null
  options: {}
  images: null
  columns: {}
  labels: null
  sections: findings
  views: all
  skip_problems: false
  validation_fraction: 0.15
  test_fraction: 0.2
  split_seed: 0
  limit: 384
  train_fraction: 1.0
  part:
  - 0.0
  - 1.0
  replay_fraction: 0.0
  unseen: []
env:
  id: null
  options: {}
  episodes_per_epoch: 256
  validation_episodes: 128
images:
  size: 16
  normalise: backbone
augment:
  kind: none
  flip: false
  one_view: 0.0
backbone:
  name: swin_tiny_patch4_window7_224
  pretrained: false
  weights: null
  frozen: false
  fine_tune_size: null
  drop_stages: 1
  grid: 3
  standardise: true
  options:
    patch_size: 4
    embed_dim: 8
    depths:
    - 2
    - 1
    num_heads:
    - 2
    - 2
    window_size: 2
    drop_path_rate: 0
init_from:
  run: null
  parts: all
hardware:
  device: auto
  precision: float32
  learners: 1
  gpus_per_learner: null
  cpus_per_learner: null
  address: null
  autoscaling: false
  wait_seconds: 600.0
checkpoints:
  every_seconds: 0.0
  keep: 3
  restarts: 3
guide: null
text:
  protocol: default
  min_count: 2
  count_by: patient
  max_tokens: null
writer:
  width: 16
  heads: 2
  feed_forward: 16
  dropout: 0.0
  name: memory
  encoder_layers: 1
  decoder_layers: 1
  memory_slots: 3
  calls_findings: true
  grounded: true
  whole_sentences: true
  options: {}
decoding:
  beams: 2
  length_penalty: 0.0
  finding_threshold: null
reward:
  weights:
    bleu_4: 5.0
    meteor: 1.0
    rouge_l: 5.0
  penalty_exponent: 2.0
  options: {}
cross_entropy:
  epochs: 12
  batch_size: 4
  learning_rate: 0.01
  backbone_factor: 1.0
  weight_decay: 0.01
  schedule: cosine
  warmup: 0.05
  gradient_clip: 1.0
  label_smoothing: 0.0
policy_gradient:
  epochs: 2
  batch_size: 4
  learning_rate: 0.0001
  backbone_factor: 1.0
  weight_decay: 0.01
  schedule: cosine
  warmup: 0.05
  gradient_clip: 1.0
  baseline: leave_one_out
  samples: 4
  flips: 2
  even_advantages: false
  cross_entropy_weight: 0.0
  cross_entropy_end: 1.0
