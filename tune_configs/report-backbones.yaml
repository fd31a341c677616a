description: Twelve backbones under the same writer. As in the paper, with cross-entropy alone.
task: report
while_searching:
  policy_gradient.epochs: 0
variants:
  ResNet-18:
    set: {backbone.name: resnet18.a1_in1k}
    paper: {bleu_1: 0.437, bleu_4: 0.164, meteor_1_5: 0.183, rouge_l: 0.367}
  ResNet-50:
    set: {backbone.name: resnet50.a1_in1k}
    paper: {bleu_1: 0.431, bleu_4: 0.168, meteor_1_5: 0.176, rouge_l: 0.359}
  ResNet-101:
    set: {backbone.name: resnet101.a1_in1k}
    paper: {bleu_1: 0.476, bleu_4: 0.172, meteor_1_5: 0.196, rouge_l: 0.371}
  ResNet-152:
    set: {backbone.name: resnet152.a1_in1k}
    paper: {bleu_1: 0.440, bleu_4: 0.159, meteor_1_5: 0.179, rouge_l: 0.354}
  DenseNet-121:
    set: {backbone.name: densenet121.ra_in1k}
    paper: {bleu_1: 0.432, bleu_4: 0.159, meteor_1_5: 0.182, rouge_l: 0.362}
  VGG-16:
    set: {backbone.name: vgg16.tv_in1k}
    paper: {bleu_1: 0.446, bleu_4: 0.165, meteor_1_5: 0.174, rouge_l: 0.350}
  VGG-19:
    set: {backbone.name: vgg19.tv_in1k}
    paper: {bleu_1: 0.433, bleu_4: 0.149, meteor_1_5: 0.179, rouge_l: 0.341}
  GoogLeNet:
    set: {backbone.name: googlenet}
    paper: {bleu_1: 0.459, bleu_4: 0.159, meteor_1_5: 0.181, rouge_l: 0.359}
  Swin-T:
    set: {backbone.name: swin_tiny_patch4_window7_224.ms_in1k}
    paper: {bleu_1: 0.470, bleu_4: 0.158, meteor_1_5: 0.195, rouge_l: 0.360}
  Swin-S:
    set: {backbone.name: swin_small_patch4_window7_224.ms_in1k}
    paper: {bleu_1: 0.495, bleu_4: 0.157, meteor_1_5: 0.186, rouge_l: 0.373}
  Swin-B:
    set: {backbone.name: swin_base_patch4_window7_224.ms_in22k_ft_in1k}
    paper: {bleu_1: 0.475, bleu_4: 0.188, meteor_1_5: 0.197, rouge_l: 0.395}
  Swin-L:
    set: {backbone.name: swin_large_patch4_window7_224.ms_in22k_ft_in1k}
    paper: {bleu_1: 0.432, bleu_4: 0.140, meteor_1_5: 0.181, rouge_l: 0.341}
seeds: [0, 1, 2]
measure: [test]
