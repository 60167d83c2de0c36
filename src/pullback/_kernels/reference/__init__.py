"""One plain version of every kernel, written against an array namespace `xp`.

These define what the native kernels must compute, and run whatever those decline. `xp` is NumPy or CuPy, so a
reference never reads a value in Python, which would wait for the GPU, and never makes an array from host data.
"""

from typing import Any

Array = Any
Namespace = Any
Shape = tuple[int, ...]
