"""Adjusting a trained model to the rows of a new domain, with their labels or without."""
