"""External calls other than model calls."""
