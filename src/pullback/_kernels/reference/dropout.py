"""Dropout masks from the counter-based generator Threefry-2x32 with 20 rounds."""

import math
from typing import Any

from . import Array, Namespace, Shape

ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24)
KEY_PARITY = 0x1BD11BDA
WORD = 0xFFFFFFFF
LANES = 16


def threefry(xp: Namespace, counters: Array, seed: int) -> tuple[Array, Array]:
    """Two random 32-bit words for each 64-bit counter."""
    key = [seed & WORD, (seed >> 32) & WORD]
    key.append(key[0] ^ key[1] ^ KEY_PARITY)
    low = counters.astype(xp.uint32) + key[0]
    high = (counters >> 32).astype(xp.uint32) + key[1]
    for step in range(20):
        rotation = ROTATIONS[step % 8]
        low += high
        high = (high << rotation | high >> (32 - rotation)) ^ low
        if step % 4 == 3:
            injection = step // 4 + 1
            low += key[injection % 3]
            high += (key[(injection + 1) % 3] + injection) & WORD
    return low, high


def dropout_mask(xp: Namespace, shape: Shape, dtype: Any, p: float, seed: int) -> Array:
    """Each run of 32 elements takes the low words of 16 counters, then their high words."""
    mask = xp.zeros(shape, dtype=dtype)
    if p < 1:
        runs = -(-mask.size // (2 * LANES))
        counters = xp.arange(runs * LANES, dtype=xp.uint64).reshape(runs, LANES)
        words = xp.concatenate(threefry(xp, counters, seed), axis=1).ravel()[: mask.size]
        mask[words.reshape(shape) >= math.floor(p * 2**32)] = 1 / (1 - p)
    return mask
