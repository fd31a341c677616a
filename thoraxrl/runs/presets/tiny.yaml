# For trying things out: a minute or two on two cores, with nothing downloaded.
report:
  data: &data {limit: 384}
  images: &images {size: 64}
  backbone: &backbone {name: test_efficientnet_gn, pretrained: false} # 0.4M weights, and no batch norm
  text: {min_count: 2}
  writer: {width: 64, heads: 4, feed_forward: 128, encoder_layers: 1, decoder_layers: 1, dropout: 0}
  decoding: {beams: 1}
  cross_entropy: {epochs: 7, batch_size: 16, learning_rate: 2e-3}
  policy_gradient: {epochs: 2, batch_size: 16, learning_rate: 1e-4, baseline: leave_one_out, samples: 4}

report/language_model:
  cross_entropy: {epochs: 3}
  policy_gradient: {epochs: 1}

classify:
  data: *data
  images: *images
  backbone: *backbone
  classifier: {width: 64, feed_forward: 128, dropout: 0}
  episode_length: 2
  priors: {epochs: 2, batch_size: 16, learning_rate: 1e-3}
  td: {epochs: 3, batch_size: 16, learning_rate: 1e-3}
