"""The multi-agent classifier."""
