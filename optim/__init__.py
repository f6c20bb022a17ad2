"""Optimizers, schedules, and the guarded step that every algorithm takes."""

if __name__ != "shiftzoo.optim":
    raise ImportError("This folder is part of shiftzoo: import it as `shiftzoo.optim`.")
