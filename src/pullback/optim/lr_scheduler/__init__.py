"""Learning-rate schedules."""

from pullback.optim.lr_scheduler._base import EPOCH_DEPRECATION_WARNING, LRScheduler, _LRScheduler
from pullback.optim.lr_scheduler._combined import ChainedScheduler, SequentialLR
from pullback.optim.lr_scheduler._cycles import CosineAnnealingWarmRestarts, CyclicLR, OneCycleLR
from pullback.optim.lr_scheduler._decay import (
    ConstantLR,
    CosineAnnealingLR,
    ExponentialLR,
    LambdaLR,
    LinearLR,
    MultiplicativeLR,
    MultiStepLR,
    PolynomialLR,
    StepLR,
)
from pullback.optim.lr_scheduler._plateau import ReduceLROnPlateau
from pullback.optim.optimizer import Optimizer
