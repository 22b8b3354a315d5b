"""Choosing, planning, running and timing instances. Knows no particular operation."""
