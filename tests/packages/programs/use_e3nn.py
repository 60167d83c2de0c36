"""Train an equivariant network on the forces of point clouds, and use the representations that it is built from."""

import torch
from common import gradients, report, size, start
from e3nn import nn, o3

HARMONICS, HIDDEN = o3.Irreps.spherical_harmonics(2), o3.Irreps("8x0e + 4x0e + 4x1o")


class Potential(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.mix = o3.FullyConnectedTensorProduct(HARMONICS, HARMONICS, HIDDEN, shared_weights=False)
        self.radial = nn.FullyConnectedNet([1, 8, self.mix.weight_numel], torch.nn.functional.silu)
        self.gate = nn.Gate("8x0e", [torch.tanh], "4x0e", [torch.sigmoid], "4x1o")
        self.linear = o3.Linear(self.gate.irreps_out, self.gate.irreps_out)
        self.energy = o3.FullyConnectedTensorProduct(self.gate.irreps_out, self.gate.irreps_out, "0e")

    def forward(self, points):
        harmonics = o3.spherical_harmonics(HARMONICS, points, normalize=True, normalization="component")
        weights = self.radial(points.norm(dim=-1, keepdim=True))
        hidden = self.linear(self.gate(self.mix(harmonics, harmonics.mean(0), weights)))
        return self.energy(hidden, hidden).sum()


start()
model, losses = Potential(), []
optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
for _ in range(size(3, 900)):
    points = torch.randn(size(6, 200), 3, requires_grad=True)
    (forces,) = torch.autograd.grad(model(points), points, create_graph=True)
    loss = (forces + points.detach()).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    losses.append(loss.item())

rotation = o3.rand_matrix()
on_the_sphere = o3.ToS2Grid(2, (6, 7))(torch.randn(2, 9))
report(
    1e-3,
    losses=losses,
    gradients=gradients(model),
    energies=[model(points).item(), model(points @ rotation.T).item()],
    clebsch_gordan=o3.wigner_3j(2, 3, 4),
    representation=HARMONICS.D_from_matrix(rotation),
    on_the_sphere=on_the_sphere,
    coefficients=o3.FromS2Grid((6, 7), 2)(on_the_sphere),
)
