"""Calls described without their data: records, typed manifests, and what they stand for."""
