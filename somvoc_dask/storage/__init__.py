"""The Zarr store that holds a run."""
