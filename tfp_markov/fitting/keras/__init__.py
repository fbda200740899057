"""The Keras side of a fit: the epoch loop, and training by an optimizer."""
