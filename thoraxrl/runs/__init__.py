"""The work behind each command, and the run folder."""
