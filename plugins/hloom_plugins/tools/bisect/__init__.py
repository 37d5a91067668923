"""`hloom bisect`."""
