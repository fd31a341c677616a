"""Models, checkpoints, run folders and search folders. No other code knows a stored format."""
