"""What every model shares: data intake, fitting, results and their display."""
