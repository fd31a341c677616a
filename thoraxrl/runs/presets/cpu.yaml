# For two cores and a few thousand studies. docs/results.md says how they were found.
report:
  select_by: text_score
  augment: {one_view: 0.25}
  backbone: {name: swin_tiny_patch4_window7_224.ms_in1k, frozen: true, drop_stages: 1, grid: 7, standardise: true}
  writer: {width: 192, heads: 4, feed_forward: 384, encoder_layers: 0, decoder_layers: 2, memory_slots: 0, caller_pace: 0.5,
           whole_sentences: true}
  decoding: {beams: 1}
  cross_entropy: {epochs: 8, batch_size: 16, learning_rate: 1.5e-3}
  reward: {weights: {bleu_4: 15}}
  policy_gradient:
    {epochs: 5, batch_size: 16, learning_rate: 4e-4, baseline: leave_one_out, samples: 5, even_advantages: true,
     cross_entropy_weight: 0.1, cross_entropy_end: 0.1}

classify:
  images: {size: 256}
  backbone: {name: densenet121.ra_in1k, frozen: true, drop_stages: 1, grid: 7, standardise: true}
  classifier: {width: 64, feed_forward: 256, dropout: 0.2, shortcut_pace: 2}
  priors: {epochs: 2, batch_size: 32, learning_rate: 3e-4}
  td: {epochs: 4, batch_size: 32, learning_rate: 7e-4, td_weight: 2.5, exploration: per_label, replay_ratio: 0.5}
