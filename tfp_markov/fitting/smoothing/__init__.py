"""NumPy only, one curve at a time: the grid, priors, local features and their selection. It never sees a model."""
