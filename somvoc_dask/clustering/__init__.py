"""Clustering of SOM units into categories, and clustering metrics, on NumPy arrays."""
