"""Turning runs on disk into statistics, tables and a page."""
