"""Feature alignment: features that look alike in every domain."""
