"""Scoring what a model did with each study of a split."""
