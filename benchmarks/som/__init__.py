"""Benchmarks of the `SOM` estimator."""
