"""What the matrix products share: their problem, their epilogue and the portable kernels."""
