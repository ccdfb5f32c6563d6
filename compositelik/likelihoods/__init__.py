"""Composite log-likelihoods, their derivatives and their simulators, on arrays."""
