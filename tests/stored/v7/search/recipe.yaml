format_version: 6
task: classify
seed: 0
select_by: mean_auc
select_from: all
metrics: []
metric_options: {}
labeller: rules
data:
  path: data
  reader: null
  options: {}
  images: null
  columns: {}
  labels: null
  sections: findings
  context: []
  views: all
  skip_problems: false
  validation_fraction: 0.15
  test_fraction: 0.2
  folds: 5
  fold: null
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
  extras: true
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
  trained_share: 0.8
  fine_tune_size: 16
  drop_stages: 1
  grid: 3
  in_one_row: null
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
uncertain: ignore
episode_length: 2
classifier:
  width: 16
  heads: 2
  feed_forward: 16
  dropout: 0.0
  layers: 2
  diagnostic: true
  probe_share: 0.5
  q_logits: true
  priors:
  - semantic
  - visual
  options: {}
priors:
  epochs: 1
  updates_per_epoch: null
  batch_size: 16
  micro_batch_size: null
  patience: null
  learning_rate: 0.001
  backbone_factor: 1.0
  weight_decay: 0.01
  schedule: cosine
  warmup: 0.05
  gradient_clip: 1.0
td:
  epochs: 2
  updates_per_epoch: null
  batch_size: 4
  micro_batch_size: null
  patience: null
  learning_rate: 0.01
  backbone_factor: 1.0
  weight_decay: 0.01
  schedule: cosine
  warmup: 0.05
  gradient_clip: 1.0
  discount: 0.5
  td_weight: 1.0
  supervised_weight: null
  focus_positive: 0.0
  focus_negative: 1.0
  exploration: swap_top
  epsilon_start: 1.0
  epsilon_min: 0.2
  replay_ratio: 1.0
  replay_capacity: 10000
  target_every: 20
