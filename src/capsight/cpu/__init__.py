"""What the Numba kernels have in common: a vector type and a launcher."""
