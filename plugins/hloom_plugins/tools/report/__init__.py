"""`hloom report`."""
