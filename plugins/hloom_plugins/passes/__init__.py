"""Passes over HLO, each a plugin."""
