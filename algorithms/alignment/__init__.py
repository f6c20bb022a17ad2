"""Features that look alike in every domain."""
