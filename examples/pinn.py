"""A physics-informed network (Raissi and others, 2019) for a damped oscillator, trained with Adam and then LBFGS.

The network sees only the equation u'' + 2 d u' + w^2 u = 0 and the start u(0) = 1, u'(0) = 0. Its loss holds second
derivatives in time, so training takes third derivatives.
"""

import math

import torch
from common import make_parser, new_figure, positive, save, start
from torch import nn
from tqdm import trange

DAMPING, FREQUENCY = 2.0, 15.0


def exact(t):
    w = math.sqrt(FREQUENCY**2 - DAMPING**2)
    return torch.exp(-DAMPING * t) * (torch.cos(w * t) + DAMPING / w * torch.sin(w * t))


class Solution(nn.Module):
    def __init__(self, width=32):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(1, width), nn.Tanh(), nn.Linear(width, width), nn.Tanh(), nn.Linear(width, 1)
        )

    def forward(self, t):
        return self.layers(8 * t - 4)


def physics_loss(model, t):
    """`t` starts at 0. Derivatives are divided by the frequency, so that the terms are of one size."""
    u = model(t)
    (velocity,) = torch.autograd.grad(u.sum(), t, create_graph=True)
    (acceleration,) = torch.autograd.grad(velocity.sum(), t, create_graph=True)
    residual = (acceleration + 2 * DAMPING * velocity) / FREQUENCY**2 + u
    return 10 * residual.square().mean() + (u[0, 0] - 1) ** 2 + (velocity[0, 0] / FREQUENCY) ** 2


def main():
    parser = make_parser(__doc__, steps=500)
    parser.add_argument("--lbfgs-steps", type=positive, default=50, help="each of up to 20 iterations")
    args = start(parser)

    model = Solution().double()
    points = torch.linspace(0, 1, 100, dtype=torch.float64).unsqueeze(1).requires_grad_()
    times = torch.linspace(0, 1, 400, dtype=torch.float64).unsqueeze(1)
    figure, (curves, history) = new_figure(1, 2, size=(11, 4))
    curves.plot(times.cpu().numpy(), exact(times).cpu().numpy(), color="lightgray", linewidth=5, label="exact")
    losses = []

    def closure():
        model.zero_grad()
        loss = physics_loss(model, points)
        loss.backward(inputs=list(model.parameters()))
        losses.append(loss.item())
        return loss

    adam = torch.optim.Adam(model.parameters(), lr=3e-3)
    lbfgs = torch.optim.LBFGS(model.parameters(), tolerance_change=1e-14, line_search_fn="strong_wolfe")
    for name, optimizer, steps in ("Adam", adam, args.steps), ("LBFGS", lbfgs, args.lbfgs_steps):
        first = len(losses)
        for _ in trange(steps, desc=name, unit="step"):
            optimizer.step(closure)
        solution = model(times).detach()
        print(f"largest error after {name}: {(solution - exact(times)).abs().max().item():.6f}")
        curves.plot(times.cpu().numpy(), solution.cpu().numpy(), label=f"after {name}")
        history.semilogy(range(first, len(losses)), losses[first:], label=name)

    curves.set(xlabel="t", ylabel="u")
    history.set(xlabel="evaluation", ylabel="loss")
    curves.legend()
    history.legend()
    save(figure, args.out / "pinn.png")


if __name__ == "__main__":
    main()
