"""Which views of the data enter a composite likelihood, with what weights."""
