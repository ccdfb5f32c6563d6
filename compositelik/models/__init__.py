"""The public models: each turns data and options into an objective."""
