"""Pretrained image models, which turn pixels into a grid of features."""
