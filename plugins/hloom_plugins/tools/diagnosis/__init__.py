"""What `bisect`, `reduce`, `report` and `fuzz` share. It is no plugin."""
