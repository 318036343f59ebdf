"""Verifying candidate duplicates on the original files, and choosing the best of each group."""
