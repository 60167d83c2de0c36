"""The path by which PyTorch defines GradScaler."""

from pullback.amp import GradScaler

__all__ = ["GradScaler"]
