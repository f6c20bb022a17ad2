"""Tables: reading files as people save them, and turning their columns into inputs, labels and splits."""
