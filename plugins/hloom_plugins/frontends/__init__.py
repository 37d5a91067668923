"""Front ends, each a plugin."""
