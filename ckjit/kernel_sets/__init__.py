"""Composable Kernel's kernel sets, registries and dispatchers."""
