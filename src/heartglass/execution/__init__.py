"""Long-running jobs: worker pools (local or Dask), progress bars and the resume store."""
