"""Adaptive models: predictions use the other rows of the same domain."""
