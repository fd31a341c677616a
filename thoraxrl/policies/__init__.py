"""The RLlib side: Config, Algorithm, Learner and RLModule, and one file for each update rule."""
