"""Group discovery: a first model shows which rows are the hard ones."""
