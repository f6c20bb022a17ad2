"""The checks that every algorithm must pass."""
