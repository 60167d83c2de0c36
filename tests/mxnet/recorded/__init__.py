"""Cases that run on either library, and what MXNet 1.9.1 gave for them."""

import functools
import gzip
import json
from pathlib import Path

import numpy as np

from .operators import EXPRESSIONS, evaluate
from .training import PROGRAMS

RESULTS = Path(__file__).with_name("results.json.gz")
CASES = {expression: functools.partial(evaluate, expression=expression) for expression in EXPRESSIONS} | PROGRAMS


def write(results):
    def encoded(array):
        return [array.dtype.str, array.shape, [str(value) for value in array.flat]]

    text = json.dumps({name: list(map(encoded, arrays)) for name, arrays in results.items()}, indent=0)
    RESULTS.write_bytes(gzip.compress(text.encode(), mtime=0))


@functools.cache
def read():
    stored = json.loads(gzip.decompress(RESULTS.read_bytes()))
    return {
        name: [np.array(values).astype(dtype).reshape(shape) for dtype, shape, values in arrays]
        for name, arrays in stored.items()
    }
