"""Plots. They need matplotlib, which the ``plot`` extra installs."""
