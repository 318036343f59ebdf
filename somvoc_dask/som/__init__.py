"""The self-organising map (SOM): NumPy kernels, a Dask trainer and a scikit-learn estimator."""
