"""The path by which PyTorch defines GradScaler."""

from pullback.cuda.amp import GradScaler

__all__ = ["GradScaler"]
