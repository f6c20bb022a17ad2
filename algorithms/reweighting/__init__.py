"""Reweighting: rare groups and classes count for more."""
