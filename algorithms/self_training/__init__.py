"""Self-training: the model labels unlabeled rows for itself."""
