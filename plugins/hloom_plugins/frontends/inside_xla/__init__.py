"""Run hloom's passes inside stock XLA."""
