"""Training the classifier: the priors alone, then every agent by temporal differences."""
