from cupy._device import Device, get_cublas_handle

__all__ = ["Device", "get_cublas_handle"]
