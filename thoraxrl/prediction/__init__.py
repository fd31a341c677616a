"""Answering users' own images with a stored model."""
