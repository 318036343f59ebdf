"""Benchmarks of large collections, object stores and clusters."""
