"""What the operations over rows share, as kernel_src/rows does for their templates."""
