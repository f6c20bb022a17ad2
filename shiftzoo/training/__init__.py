"""Training a network, alone or in a stack, and writing any learner's result as a run's folder."""
