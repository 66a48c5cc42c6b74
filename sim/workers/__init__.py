"""Process and Dask pools that map a picklable task over indexes."""
