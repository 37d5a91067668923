"""Plugins that help to see and steer what the compiler does."""
