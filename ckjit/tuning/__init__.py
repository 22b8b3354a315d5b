"""Times calls, and keeps the fastest instance of each."""
