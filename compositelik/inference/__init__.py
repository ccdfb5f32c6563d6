"""Estimation and inference for any objective. Arrays in, arrays out."""
