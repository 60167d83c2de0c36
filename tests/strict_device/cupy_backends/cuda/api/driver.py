from cupy._device import CUDADriverError

__all__ = ["CUDADriverError"]
