"""Robust objectives: the worst group or the worst rows count for more than the average."""
