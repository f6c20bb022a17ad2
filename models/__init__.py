"""Networks, each a featurizer followed by a classifier."""

if __name__ != "shiftzoo.models":
    raise ImportError("This folder is part of shiftzoo: import it as `shiftzoo.models`.")
