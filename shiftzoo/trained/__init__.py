"""Using a finished run: its predictions for new rows, its exports, and its logs."""
