"""What every other package builds on: errors, registries, settings, group statistics and randomness."""

if __name__ != "shiftzoo.core":
    raise ImportError("This folder is part of shiftzoo: import it as `shiftzoo.core`.")
