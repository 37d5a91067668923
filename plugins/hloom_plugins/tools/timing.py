"""The timing plugin."""
