"""One run: from settings to a folder of results."""
