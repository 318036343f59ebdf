"""Benchmarks of the quality of categories, duplicates and features."""
