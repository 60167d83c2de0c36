"""The errors for members that Tensor lacks.

A `__getattr__` on Tensor would stop the interpreter from specialising its loads of the members that exist. So a typo
gets the interpreter's own error, in which the class is called `pullback.Tensor`. Each name that programs are known to
reach for has a descriptor that raises with advice.
"""

from __future__ import annotations

import contextlib
from types import MappingProxyType
from typing import Any

from pullback._core import Tensor
from pullback._core.native import name_in_errors
from pullback._tensor_api import publication

_ADVICE = {
    "Use a float tensor, or quantize on PyTorch": """
        dequantize int_repr q_per_channel_axis q_per_channel_scales q_per_channel_zero_points q_scale
        q_zero_point qscheme
    """,
    "Use cpu() or cuda()": "ipu mtia to_mkldnn xpu",
    "Use device.type": "is_maia is_vulkan",
    "Use to_sparse() or to_sparse_csr()": "to_sparse_bsc to_sparse_bsr",
    "Make a new tensor with torch.sparse_coo_tensor": "resize_as_sparse_ sparse_resize_ sparse_resize_and_clear_",
    "Use torch.sparse.mm or torch.sparse.addmm": "smm sspaddmm",
    "Use padded tensors and a mask": "to_padded_tensor",
    "Use numbered dimensions": "align_as align_to refine_names rename rename_",
    "Use cfloat()": "chalf",
    "Use stride() or is_contiguous(memory_format=...)": "dim_order",
    "Use data_ptr()": "const_data_ptr",
    "Use dtype": "grad_dtype storage_type",
    "Use copy_": "module_load",
    "Use slice_scatter": "slice_inverse",
    "Use torch.linalg.qr": "geqrf ormqr",
    "Use torch.linalg.eig": "eig",
    "Use torch.linalg.eigh": "symeig",
    "Use torch.linalg.lstsq": "lstsq",
    "Use torch.linalg.solve": "solve",
    "Use register_hook": "_backward_hooks",
    "Use to(dtype)": "astype",
    "Use clone()": "copy",
}


class _Absent:
    """It has no `__set__`, so a program can still give a tensor an attribute of this name."""

    def __init__(self, name: str, advice: str) -> None:
        self.name, self.advice = name, advice

    def __get__(self, tensor: Tensor | None, owner: type = Tensor) -> Any:
        with contextlib.suppress(AttributeError):  # a mixin that is listed after Tensor may have it
            return getattr(super(_AbsentMembers, owner if tensor is None else tensor), self.name)
        raise AttributeError(
            f"'{owner.__name__}' object has no attribute '{self.name}'. {self.advice}, as pullback does not provide "
            f"Tensor.{self.name}"
        )


class _Unlisted(type):
    """Keeps a class's members out of `dir`, since programs call `getattr` with each name of `dir(Tensor)`."""

    __dict__ = property(lambda cls: MappingProxyType({}))  # type: ignore[misc]


MEMBERS = {name: _Absent(name, advice) for advice, names in _ADVICE.items() for name in names.split()}
_AbsentMembers: Any = _Unlisted("AbsentMembers", (), {"__slots__": (), "__module__": __name__, **MEMBERS})
publication.add_base(_AbsentMembers, last=True)
name_in_errors(Tensor, "pullback.Tensor")
