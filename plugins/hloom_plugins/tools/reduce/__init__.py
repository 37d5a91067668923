"""`hloom reduce`."""
