# For two cores. docs/results.md says how they were found. updates_per_epoch matters only for large data sets.
# backbone_factor, trained_share and fine_tune_size matter only where backbone.frozen is turned off.
report:
  select_by: text_score
  select_from: last_stage
  augment: {one_view: 0.25}
  backbone: {name: swin_tiny_patch4_window7_224.ms_in1k, frozen: true, drop_stages: 1, grid: 7, standardise: true}
  writer:
    {width: 192, heads: 4, feed_forward: 384, encoder_layers: 0, decoder_layers: 2, memory_slots: 0,
     calls_findings: true, grounded: true, whole_sentences: true, findings_within: 20, grid: 3}
  decoding: {beams: 1}
  reward:
    weights: {bleu_4: 31, rouge_l: 6, net_benefit: 20}
    # F1 peaks at a threshold of half that F1, and these four are the best read.
    options:
      net_benefit: {thresholds: {Cardiomegaly: 0.16, Lung Opacity: 0.16, Atelectasis: 0.12, Pleural Effusion: 0.09}}
  cross_entropy: {epochs: 8, updates_per_epoch: 2500, batch_size: 16, learning_rate: 1.5e-3, backbone_factor: 0.02}
  policy_gradient:
    {epochs: 5, updates_per_epoch: 1800, batch_size: 16, learning_rate: 8e-4, backbone_factor: 0,
     baseline: leave_one_out, samples: 5, flips: 4, even_advantages: true, cross_entropy_weight: 0.1, cross_entropy_end: 0.1}

report/language_model:
  cross_entropy: {epochs: 1, updates_per_epoch: 800, learning_rate: 1e-3}
  policy_gradient: {epochs: 1, updates_per_epoch: 600, learning_rate: 3e-4, samples: 3, flips: 1, cross_entropy_weight: 0}

classify:
  images: {size: 256}
  backbone:
    {name: densenet121.ra_in1k, frozen: true, trained_share: 0.7, fine_tune_size: 128, drop_stages: 1, grid: 8,
     standardise: true}
  classifier: {feed_forward: 256, dropout: 0.3, probe_share: 0.7, q_logits: true}
  priors: {epochs: 0, batch_size: 32, learning_rate: 3e-4, backbone_factor: 0}
  td:
    {epochs: 3, updates_per_epoch: 10000, batch_size: 24, learning_rate: 7e-4, backbone_factor: 0.4,
     supervised_weight: null, discount: 0, exploration: per_label, replay_ratio: 0.25}
