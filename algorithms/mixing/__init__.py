"""Mixing: train on blends and perturbations of rows or features."""
