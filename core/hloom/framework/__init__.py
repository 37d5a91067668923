"""Plugins, flags, configs and the pipeline runner."""
