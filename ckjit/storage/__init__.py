"""Bytes under keys: the cache's files, bundles and records."""
