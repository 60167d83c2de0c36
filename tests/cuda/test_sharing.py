"""Memory that CuPy can write to, under rules 1, 2 and 4."""

import cupy
import pytest

import pullback as torch
from pullback.autograd import grad

EXPORTS = {"dlpack": cupy.from_dlpack, "interface": cupy.asarray}
IMPORTS = {"dlpack": torch.from_dlpack, "capsule": lambda a: torch.from_dlpack(a.__dlpack__()), "as": torch.as_tensor}


@pytest.mark.parametrize("export", EXPORTS.values(), ids=EXPORTS)
@pytest.mark.parametrize("is_early", [True, False])
def test_a_write_through_an_export_changes_no_gradient(export, is_early):
    w, scale = torch.ones(2, device="cuda", requires_grad=True), torch.tensor([3.0, 4.0], device="cuda")
    outside = export(scale) if is_early else None
    loss = (w * scale).sum()
    (outside if is_early else export(scale))[1:] = 9
    assert (scale.tolist(), grad(loss, w)[0].tolist()) == ([3, 9], [3, 4])


@pytest.mark.parametrize("adopt", IMPORTS.values(), ids=IMPORTS)
def test_a_write_to_an_imported_array_changes_no_gradient(adopt):
    outside = cupy.arange(4.0)[1::2]
    w, scale = torch.ones(2, device="cuda", requires_grad=True), adopt(outside)
    loss = (w * scale).sum()
    outside[:] = 9
    assert (scale.tolist(), grad(loss, w)[0].tolist()) == ([9, 9], [1, 3])
    assert torch.tensor(outside).data_ptr() != scale.data_ptr() == outside.data.ptr


def test_saving_copies_only_while_an_export_lives():
    w, operand = torch.ones((), device="cuda", requires_grad=True), torch.ones(2**16, device="cuda")

    def kept():
        before = torch.cuda.memory_allocated()
        loss = (w * operand).sum()
        return loss.requires_grad and torch.cuda.memory_allocated() - before

    outside = cupy.from_dlpack(operand)[1:]
    assert kept() >= operand.nbytes
    del outside
    assert kept() < 2**12


def test_a_function_in_cupy_keeps_its_old_operand_and_refuses_a_second_derivative():
    class Square(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.x = cupy.from_dlpack(x.detach())
            return torch.from_dlpack(ctx.x * ctx.x)

        @staticmethod
        def backward(ctx, g):
            return g * torch.from_dlpack(2 * ctx.x)

    w = torch.tensor([3.0], device="cuda", requires_grad=True)
    x = w * 1
    y = Square.apply(x) + w**3
    x.data.zero_()
    (slope,) = grad(y, w, create_graph=True)
    assert slope.item() == 6 + 27
    with pytest.raises(RuntimeError, match="cannot be differentiated twice"):
        slope.backward()
