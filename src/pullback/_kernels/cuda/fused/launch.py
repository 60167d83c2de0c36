"""Compiling and launching the CUDA sources of this folder.

CuPy passes arguments as bytes and checks no types. An array or None is a pointer, an `int` is an `Index`, a `float` is
a `double`, a `bool` is a `bool`, and a `record` is a struct.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from importlib import resources
from typing import Any

import cupy
import numpy as np

from ...reference import Array, Shape

BLOCK = 256  # threads
RUN = 4  # adjacent elements that a thread loads at once
MAX_DIMS = 8  # after merging
MAX_BLOCKS = 1 << 20
# Without contraction, an expression rounds alike wherever it is inlined.
OPTIONS = ("--std=c++17", "--fmad=false")

C_TYPES = {
    "bool": "bool",
    "uint8": "unsigned char",
    "uint16": "unsigned short",
    "uint32": "unsigned",
    "uint64": "unsigned long long",
    "int8": "signed char",
    "int16": "short",
    "int32": "int",
    "int64": "long long",
    "float16": "Half",
    "bfloat16": "BFloat",
    "float32": "float",
    "float64": "double",
}
WIDE_FLOATS = ("float32", "float64")
FLOATS = ("float16", "bfloat16", *WIDE_FLOATS)
WORDS = ("uint8", "uint16", "uint32", "uint64")  # for kernels that only move bits
WORD_OF_SIZE = {np.dtype(name).itemsize: np.dtype(name) for name in WORDS}

Launcher = Callable[..., Any]
FUSED: dict[str, Launcher] = {}
PROGRAMS: list[Program] = []


class DeclinedError(Exception):
    """The reference must compute this call, or raise. Nothing may have been written yet."""


def expect(condition: object) -> None:
    if not condition:
        raise DeclinedError


def register(name: str, launcher: Launcher) -> None:
    def declining(gpu: Any, *args: Any, **out: Array) -> Any:
        try:
            return launcher(gpu, *args, **out)
        except DeclinedError:
            return NotImplemented

    FUSED[name] = declining


def fused(launcher: Launcher) -> Launcher:
    """Offer `launcher(gpu, *args)` the calls of the kernel that has its name."""
    register(launcher.__name__, launcher)
    return launcher


@functools.cache
def _text(file: str) -> str:
    return f'#line 1 "{file}"\n' + resources.files(__package__).joinpath(file).read_text(encoding="utf-8")


class Program:
    """A .cu file, which is compiled on first use for each of `dtypes` as its `T`."""

    def __init__(self, file: str, dtypes: Sequence[str], **macros: object) -> None:
        self.file, self.dtypes, self.macros = file, dtypes, macros
        self._kernels: dict[tuple[str, np.dtype], Any] = {}
        PROGRAMS.append(self)

    def source(self, dtype: str) -> str:
        macros = {
            "ELEMENT": C_TYPES[dtype],
            "REAL": "float" if dtype.endswith("float16") else C_TYPES[dtype],
            "FLOATING": int(dtype in FLOATS),
            "BLOCK": BLOCK,
            "RUN": RUN,
            "MAX_DIMS": MAX_DIMS,
            **self.macros,
        }
        definitions = "".join(f"#define {name} {value}\n" for name, value in macros.items())
        return definitions + "".join(map(_text, ("numbers.cuh", "layouts.cuh", "teams.cuh", self.file)))

    def kernel(self, name: str, dtype: np.dtype) -> Any:
        """Declines the dtypes that this file does not serve."""
        kernel = self._kernels.get((name, dtype))
        if kernel is None:
            expect(dtype.name in self.dtypes)
            kernel = self._kernels[name, dtype] = cupy.RawKernel(self.source(dtype.name), name, OPTIONS)
        return kernel


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def grid_for(items: int) -> Shape:
    """For a kernel that loops with `FOR_EACH_ITEM`."""
    return (max(1, min(ceil_div(items, BLOCK), MAX_BLOCKS)),)


def launch(kernel: Any, grid: Shape, *args: Any) -> None:
    kernel(grid, (BLOCK,), args)


def record(fields: Sequence[int], dtype: Any = np.int64) -> np.ndarray:
    """A struct of integers, to pass by value."""
    array = np.array(fields, dtype)
    return array.view(f"V{array.nbytes}")


def real_of(dtype: np.dtype) -> np.dtype:
    """The `Real` that a floating `T` is computed in."""
    return np.dtype(np.float32) if dtype.itemsize == 2 else dtype


def expect_like(dtype: np.dtype, shape: Shape, *arrays: Array | None) -> None:
    for array in arrays:
        expect(array is None or (isinstance(array, cupy.ndarray) and array.shape == shape and array.dtype == dtype))
