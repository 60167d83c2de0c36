"""A neural ODE, differentiated through the solver and by the adjoint, and an event time."""

import torch
from common import gradients, mlp, normal, report
from torchdiffeq import odeint, odeint_adjoint, odeint_event


class Field(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.net = mlp(2, 2)

    def forward(self, t, y):
        return self.net(y) * torch.cos(t)


results = {}
for solve in (odeint, odeint_adjoint):
    for method in ("dopri5", "rk4", "adaptive_heun"):
        field, start, times = Field(), normal(3, 2).requires_grad_(), torch.linspace(0, 1, 4).requires_grad_()
        path = solve(field, start, times, method=method, rtol=1e-4, atol=1e-6)
        path.square().mean().backward()
        name = f"{solve.__name__} {method}"
        results |= {name: path, f"{name} weights": gradients(field), f"{name} start": start.grad}
        results[f"{name} times"] = times.grad

height = torch.tensor([10.0, 0.0], requires_grad=True)
landing, _ = odeint_event(
    lambda t, y: torch.stack([y[1], torch.tensor(-9.8)]), height, torch.tensor(0.0), event_fn=lambda t, y: y[0]
)
report(1e-7, landing=landing, landing_slope=torch.autograd.grad(landing, height)[0], **results)
