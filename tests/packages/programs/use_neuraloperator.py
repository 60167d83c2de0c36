"""Train Fourier neural operators: dense, factorized, and on complex data. Reload one, and run it on a finer grid."""

import torch
from common import flat, report, size, start
from neuralop import H1Loss, LpLoss
from neuralop.models import FNO, TFNO
from neuralop.training import AdamW


def pairs(tensors):
    return flat(torch.view_as_real(each.resolve_conj()) if each.is_complex() else each for each in tensors)


def trained(model, loss_of, optimizer_class, dtype=torch.float32):
    optimizer, losses, side = optimizer_class(model.parameters(), lr=1e-3, weight_decay=1e-4), [], size(16, 32)
    for step in range(size(3, 12)):
        x = torch.randn(size(2, 16), 1, side, side, dtype=dtype)
        optimizer.zero_grad()
        loss = loss_of(model(x), x.cumsum(-1) / side)
        loss.backward()
        if not step:
            slopes = pairs(each.grad for each in model.parameters() if each.grad is not None)
        optimizer.step()
        losses.append(loss.item())
    return losses, slopes


start()
options = {"n_modes": (8, 8), "in_channels": 1, "out_channels": 1, "hidden_channels": size(8, 32)}
dense, results = FNO(**options), {}
results["losses"], results["gradients"] = trained(dense, H1Loss(d=2), AdamW)
results["factorized losses"], results["factorized gradients"] = trained(
    TFNO(**options, rank=0.5, domain_padding=0.25), LpLoss(d=2), torch.optim.Adam
)
results["complex losses"], results["complex gradients"] = trained(
    FNO(**options, complex_data=True), lambda found, exact: (found - exact).abs().mean(), torch.optim.Adam, torch.cfloat
)

dense.save_checkpoint(".", "dense")
report(1e-3, **results, finer=flat([FNO.from_checkpoint(".", "dense")(torch.randn(1, 1, 40, 40))]))
