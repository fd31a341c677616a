"""One file for each command: the public Python functions."""
