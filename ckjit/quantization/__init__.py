"""Quantised matrices as kernels see them, and the launches that encode and decode them."""
