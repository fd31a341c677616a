"""RLlib modules, learners and algorithms. Only the modules that need Ray import it."""
