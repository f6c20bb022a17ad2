"""The `shiftzoo` command."""
