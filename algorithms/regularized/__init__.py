"""Regularizers: small outputs, flat minima, or features near the pretrained ones."""
