"""Runs a call: the general path, and the fast path of a repeated one."""
