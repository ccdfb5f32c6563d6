"""Log-densities of components and their derivatives; NumPy and SciPy only."""
