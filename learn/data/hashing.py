"""Numbers that look random, from any others."""

import numpy as np

from .columns import Array


def mixed(keys: Array) -> Array:
    """The output function of SplitMix64. Saved models depend on it."""
    keys = keys + np.uint64(0x9E3779B97F4A7C15)
    keys = (keys ^ keys >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ keys >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return keys ^ keys >> np.uint64(31)
