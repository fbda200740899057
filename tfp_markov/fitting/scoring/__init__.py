"""The default estimator: Fisher scoring, as a list of stages from one state to the next."""
