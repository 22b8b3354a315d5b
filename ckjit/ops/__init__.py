"""The operations: their arguments, problems, instances and launch plans."""
