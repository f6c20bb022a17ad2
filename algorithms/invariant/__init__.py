"""Invariant predictors: equally good in every domain."""
