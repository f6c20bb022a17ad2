"""The Python interface, which `shiftzoo` exports."""
