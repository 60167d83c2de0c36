"""The path by which PyTorch defines autocast."""

from pullback.amp import autocast, custom_bwd, custom_fwd

__all__ = ["autocast", "custom_bwd", "custom_fwd"]
