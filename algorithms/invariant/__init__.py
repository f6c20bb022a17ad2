"""Predictors that are equally good in every domain."""
