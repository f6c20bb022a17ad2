"""Datasets, their groups and splits, and the batches drawn from them."""

if __name__ != "shiftzoo.data":
    raise ImportError("This folder is part of shiftzoo: import it as `shiftzoo.data`.")
