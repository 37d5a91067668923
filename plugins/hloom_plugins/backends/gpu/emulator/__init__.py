"""A stand-in for a GPU, which runs the very same kernel IR on the host and checks it."""
