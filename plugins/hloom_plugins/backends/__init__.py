"""Back ends, each a plugin."""
