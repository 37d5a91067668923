"""The passes that only the GPU pipeline needs."""
