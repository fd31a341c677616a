# The cpu recipes with larger networks, a trained backbone and more epochs. Not yet tuned on a GPU.
report:
  select_by: text_score
  select_from: last_stage
  augment: {kind: jitter, one_view: 0.25}
  backbone: {name: swin_tiny_patch4_window7_224.ms_in1k, drop_stages: 1, grid: 7, standardise: true}
  writer:
    {encoder_layers: 1, memory_slots: 0, calls_findings: true, grounded: true, whole_sentences: true,
     findings_within: 20}
  decoding: {beams: 1}
  reward:
    weights: {bleu_4: 31, rouge_l: 6, net_benefit: 20}
    # F1 peaks at a threshold of half that F1, and these four are the best read.
    options:
      net_benefit: {thresholds: {Cardiomegaly: 0.16, Lung Opacity: 0.16, Atelectasis: 0.12, Pleural Effusion: 0.09}}
  cross_entropy: {epochs: 12, batch_size: 32, learning_rate: 5e-4, backbone_factor: 0.05}
  policy_gradient:
    {epochs: 10, batch_size: 32, learning_rate: 3e-4, backbone_factor: 0, baseline: leave_one_out, samples: 5,
     flips: 4, even_advantages: true, cross_entropy_weight: 0.1, cross_entropy_end: 0.1}

report/language_model:
  cross_entropy: {epochs: 6}
  policy_gradient: {epochs: 4, learning_rate: 1e-4}

classify:
  images: {size: 448}
  augment: {kind: jitter}
  backbone: {name: densenet121.ra_in1k, drop_stages: 1, grid: 14, standardise: true}
  classifier: {dropout: 0.3, probe_share: 0.5, q_logits: true}
  episode_length: 2
  priors: {epochs: 0, batch_size: 64, learning_rate: 3e-4, backbone_factor: 0}
  td:
    {epochs: 8, batch_size: 32, learning_rate: 7e-4, backbone_factor: 0.1, supervised_weight: null, discount: 0,
     exploration: per_label, replay_ratio: 0.5}
