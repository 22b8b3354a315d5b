"""Warms the cache from manifests, and ships it."""
