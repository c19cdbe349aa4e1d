"""Density models and their JAX kernels. No files but the model's."""
