"""Last-layer retraining: keep the features, and fit the classifier again."""
