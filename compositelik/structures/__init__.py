"""Parameter domains and covariance structures."""
