"""The bytes that tensors hold on the default device."""

import pullback as torch


def _ask(name):
    device = torch.get_default_device()
    return getattr(torch, name)() if device.type == "cpu" else getattr(torch.cuda, name)(device)


def now():
    return _ask("memory_allocated")


def peak():
    return _ask("max_memory_allocated")


def reset_peak():
    _ask("reset_peak_memory_stats")
