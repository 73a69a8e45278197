"""Noise as a hash of seed, occurrence, row and column, so that no order of evaluation can change it."""

import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray


def salt(occurrence: str) -> int:
    return zlib.crc32(occurrence.encode())


def uniform(seed: int, occurrence: str, rows: int, columns: int) -> NDArray[np.float64]:
    """Multiples of 2 ** -24 in [0, 1). The seed has 64 bits; training puts the step in the high half."""
    low, high = np.array([[seed & 0xFFFFFFFF], [seed >> 32 & 0xFFFFFFFF]], np.uint32)
    key = _mix(_mix(_mix(low) + high) + np.uint32(salt(occurrence)))
    row_keys = _mix(np.arange(rows, dtype=np.uint32) + key)
    bits = _mix(row_keys[:, None] + np.arange(columns, dtype=np.uint32) * np.uint32(0x9E3779B9))
    return (bits >> 8) * 2.0**-24


def _mix(bits: NDArray[Any]) -> NDArray[Any]:
    """The finaliser of MurmurHash3."""
    bits = (bits ^ bits >> 16) * np.uint32(0x85EBCA6B)
    bits = (bits ^ bits >> 13) * np.uint32(0xC2B2AE35)
    return bits ^ bits >> 16
