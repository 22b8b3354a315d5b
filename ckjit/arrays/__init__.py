"""Tensors, dtypes, and taking and returning other libraries' arrays."""
