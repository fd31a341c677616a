"""Starting the learners, and noticing when one fails."""
