"""Test-time adaptation: a trained model is adjusted to the inputs of a new domain, without labels."""
