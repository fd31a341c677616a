"""Scores for reports and for label predictions."""
