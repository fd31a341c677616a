"""Pretrained image models, which turn pixels into a grid of features."""

from thoraxrl.agents.backbones.quick_import import import_torchvision

import_torchvision()
