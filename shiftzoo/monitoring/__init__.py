"""`shiftzoo evaluate`: how a run does on new rows, with labels or without."""
