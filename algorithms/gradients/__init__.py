"""Gradient agreement: learn only what the domains agree on."""
