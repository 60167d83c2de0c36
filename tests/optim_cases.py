"""Optimizers and schedules, each with options, and the runs on which they are tested with either library."""

import pytest

OPTIMIZERS = [
    ("SGD", {"lr": 0.1}),
    ("SGD", {"lr": 0.05, "momentum": 0.8, "dampening": 0.2, "weight_decay": 0.1, "maximize": True}),
    ("SGD", {"lr": 0.05, "momentum": 0.8, "nesterov": True}),
    ("Adam", {"lr": 0.05}),
    ("Adam", {"lr": 0.05, "betas": (0.5, 0.6), "amsgrad": True, "weight_decay": 0.1, "maximize": True}),
    ("AdamW", {"lr": 0.05, "weight_decay": 0.2, "eps": 1e-2}),
    ("Adadelta", {"lr": 5.0, "rho": 0.8, "eps": 1e-4, "weight_decay": 0.1}),
    ("Adagrad", {"lr": 0.2, "lr_decay": 0.05, "initial_accumulator_value": 0.1, "weight_decay": 0.1}),
    ("Adamax", {"lr": 0.05, "weight_decay": 0.1, "maximize": True}),
    ("ASGD", {"lr": 0.1, "lambd": 0.05, "t0": 2, "weight_decay": 0.1}),
    ("NAdam", {"lr": 0.05, "weight_decay": 0.1}),
    ("NAdam", {"lr": 0.05, "weight_decay": 0.1, "decoupled_weight_decay": True, "momentum_decay": 0.1}),
    ("RAdam", {"lr": 0.1, "weight_decay": 0.1}),
    ("RAdam", {"lr": 0.1, "weight_decay": 0.1, "decoupled_weight_decay": True, "betas": (0.8, 0.9)}),
    ("RMSprop", {"lr": 0.02}),
    ("RMSprop", {"lr": 0.01, "centered": True, "momentum": 0.5, "weight_decay": 0.1, "alpha": 0.9}),
    ("Rprop", {"lr": 0.05, "step_sizes": (1e-3, 0.1)}),
    ("Adafactor", {"lr": 0.3, "weight_decay": 0.01}),
    ("Adafactor", {"lr": 0.1, "d": 2.0, "eps": (1e-2, 0.5), "maximize": True}),
    ("Muon", {"lr": 0.05}),
    ("Muon", {"lr": 0.1, "nesterov": False, "adjust_lr_fn": "match_rms_adamw"}),
    ("LBFGS", {"lr": 0.3, "max_iter": 2, "max_eval": 5, "history_size": 4}),
    ("LBFGS", {"max_iter": 3, "line_search_fn": "strong_wolfe"}),
    ("LBFGS", {"lr": 20, "max_iter": 2, "max_eval": 30, "line_search_fn": "strong_wolfe"}),
    ("LBFGS", {"lr": 0.001, "max_iter": 2, "max_eval": 30, "line_search_fn": "strong_wolfe"}),
]


class Fit:
    """A small network fitted to fixed data."""

    def __init__(self, torch, name, options):
        def values(*shape, phase):
            return (torch.arange(torch.Size(shape).numel(), dtype=torch.float64) ** 2 + phase).sin().reshape(shape)

        self.inputs, self.targets = values(30, 3, phase=1), values(30, 2, phase=2)
        self.first, self.second, self.bias = values(3, 5, phase=3), values(5, 2, phase=4), values(5, phase=5)
        self.params = [
            p.requires_grad_() for p in (self.first, self.second, self.bias) if name != "Muon" or p.ndim == 2
        ]
        self.optimizer = getattr(torch.optim, name)(self.params, **options)
        self.sign = -1 if options.get("maximize") else 1

    def loss(self):
        return (((self.inputs @ self.first + self.bias).tanh() @ self.second - self.targets) ** 2).mean()

    def closure(self):
        self.optimizer.zero_grad()
        loss = self.sign * self.loss()
        loss.backward()
        return loss

    def run(self, steps):
        """The parameters after each step."""
        path = []
        for _ in range(steps):
            self.optimizer.step(self.closure)
            path.append([value for param in self.params for value in param.flatten().tolist()])
        return path


SCHEDULES = {
    "lambda": lambda s, o, **k: s.LambdaLR(o, [lambda t: 1 / (1 + t), lambda t: 0.9**t], **k),
    "multiplicative": lambda s, o, **k: s.MultiplicativeLR(o, lambda t: 1 - 0.01 * t, **k),
    "step": lambda s, o, **k: s.StepLR(o, 4, 0.5, **k),
    "multi_step": lambda s, o, **k: s.MultiStepLR(o, [0, 3, 3, 8, 12], 0.5, **k),
    "constant": lambda s, o, **k: s.ConstantLR(o, 0.25, 10, **k),
    "linear": lambda s, o, **k: s.LinearLR(o, 0.1, 0.8, 12, **k),
    "exponential": lambda s, o, **k: s.ExponentialLR(o, 0.9, **k),
    "polynomial": lambda s, o, **k: s.PolynomialLR(o, 15, 2.0, **k),
    "cosine": lambda s, o, **k: s.CosineAnnealingLR(o, 5, 0.01, **k),
    "restarts": lambda s, o, **k: s.CosineAnnealingWarmRestarts(o, 5, 1, 0.01, **k),
    "growing_restarts": lambda s, o, **k: s.CosineAnnealingWarmRestarts(o, 3, 2, **k),
    "cyclic": lambda s, o, **k: s.CyclicLR(o, 0.01, [0.1, 0.2], 3, 4, "triangular2", **k),
    "cyclic_range": lambda s, o, **k: s.CyclicLR(o, 0.01, 0.1, 3, mode="exp_range", gamma=0.9, **k),
    "cyclic_custom": lambda s, o, **k: s.CyclicLR(o, 0.01, 0.1, 3, scale_fn=lambda c: 1 / c, cycle_momentum=False, **k),
    "one_cycle": lambda s, o, **k: s.OneCycleLR(o, [0.5, 1.0], 21, **k),
    "three_phase": lambda s, o, **k: s.OneCycleLR(o, 0.5, None, 3, 7, anneal_strategy="linear", three_phase=True, **k),
    "plateau": lambda s, o: s.ReduceLROnPlateau(o, factor=0.5, patience=1, cooldown=2, min_lr=[0.02, 0]),
    "plateau_max": lambda s, o: s.ReduceLROnPlateau(o, "max", 0.5, 2, 0.5, "abs"),
    "chained": lambda s, o: s.ChainedScheduler([s.ConstantLR(o, 0.5, 4), s.CosineAnnealingLR(o, 30), s.StepLR(o, 6)]),
    "sequential": lambda s, o: s.SequentialLR(
        o, [s.LinearLR(o, 0.1, total_iters=4), s.CosineAnnealingLR(o, 8), s.CosineAnnealingWarmRestarts(o, 4)], [4, 12]
    ),
}


def two_groups(torch, name="SGD"):
    groups = [{"params": [torch.zeros(1, requires_grad=True)], "lr": lr} for lr in (0.1, 0.5)]
    return getattr(torch.optim, name)(groups)


def follow(scheduler, epochs):
    """Each group's rate and momentum at each epoch."""
    path, optimizer = [], scheduler.optimizer
    for epoch in epochs:
        path.append([(g["lr"], g["betas"][0] if "betas" in g else g["momentum"]) for g in optimizer.param_groups])
        assert [float(lr) for lr in scheduler.get_last_lr()] == pytest.approx([float(lr) for lr, _ in path[-1]])
        optimizer.step()
        scheduler.step(*[abs(epoch - 4)] if hasattr(scheduler, "patience") else [])
    return path
