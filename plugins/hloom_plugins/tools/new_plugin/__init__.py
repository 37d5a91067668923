"""`hloom new-plugin`."""
