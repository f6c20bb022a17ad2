"""Generative models: learn the inputs as well as the labels."""
