"""A comparison: planning its runs, running them, and choosing among them."""
