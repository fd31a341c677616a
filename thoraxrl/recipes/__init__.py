"""The typed settings of a run. Nothing here needs torch, so mistakes in them are found at once."""
