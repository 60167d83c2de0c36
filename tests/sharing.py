"""Arrays that share a tensor's memory: NumPy's on the CPU, and CuPy's on a GPU."""

import contextlib
import importlib

import numpy as np

import pullback as torch


def view_of(tensor):
    return importlib.import_module("cupy").from_dlpack(tensor.detach()) if tensor.is_cuda else tensor.detach().numpy()


def adopted(values):
    """An array of `values` on the default device, and a tensor on its memory."""
    device = torch.get_default_device()
    if device.type == "cpu":
        return values, torch.from_numpy(values)
    with torch.cuda.device(device):
        array = importlib.import_module("cupy").array(values)
        return array, torch.from_dlpack(array)


def write(array, value):
    with contextlib.nullcontext() if isinstance(array, np.ndarray) else array.device:
        array[...] = value
