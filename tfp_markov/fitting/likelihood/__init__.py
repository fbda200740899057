"""TensorFlow, and all that grows with the number of steps: the data pass, its kernel, sources and replicas."""
