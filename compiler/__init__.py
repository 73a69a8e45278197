"""From IR to a plan of kernels."""
