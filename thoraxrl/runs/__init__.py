"""Presets, the cluster, and the loop that trains one run into its folder."""
