"""Thoracic disease classification."""
