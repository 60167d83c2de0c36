"""One plain version of every kernel, written against an array namespace `xp`.

These define what the native kernels must compute, and run whatever those decline.
"""

from typing import Any

Array = Any
Namespace = Any
Shape = tuple[int, ...]
