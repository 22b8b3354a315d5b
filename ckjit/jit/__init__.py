"""Template and parameters to source, and source to a code object."""
