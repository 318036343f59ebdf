"""Running tasks on a Dask cluster, and showing them in its dashboard."""
