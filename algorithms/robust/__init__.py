"""Objectives that care about the worst group or the worst rows more than the average."""
