"""What compiled code needs. Emitted modules copy these files, so they import numpy and numba alone."""
