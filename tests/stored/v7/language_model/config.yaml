format_version: 6
task: report
seed: 0
select_by: reward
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
  trained_share: 1.0
  fine_tune_size: null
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
  name: language_model
  grid: null
  encoder_layers: 1
  decoder_layers: 1
  memory_slots: 3
  calls_findings: true
  grounded: true
  whole_sentences: true
  findings_within: null
  options:
    model: gpt2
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
  device: auto
cross_entropy:
  epochs: 12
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
  label_smoothing: 0.0
policy_gradient:
  epochs: 1
  updates_per_epoch: null
  batch_size: 4
  micro_batch_size: null
  patience: null
  learning_rate: 0.0001
  backbone_factor: 1.0
  weight_decay: 0.01
  schedule: cosine
  warmup: 0.05
  gradient_clip: 1.0
  algorithm: grpo
  baseline: leave_one_out
  samples: 4
  temperature: 1.0
  top_p: 1.0
  num_iterations: 1
  epsilon: 0.2
  epsilon_high: null
  beta: null
  entropy_coef: 0.0
  length_normalisation: null
  scale_rewards: true
  flips: 2
  even_advantages: false
  cross_entropy_weight: 0.0
  cross_entropy_end: 1.0
  options: {}
