"""Generators of tuned kernels, per core."""
