"""Read TensorFlow graphs."""
