"""Many files in, one result file each out, on this machine or on a Dask cluster."""
