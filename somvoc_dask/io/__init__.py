"""Paths, file systems, archives, listings and tables."""
