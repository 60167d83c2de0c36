"""Optimizers and learning-rate schedules."""

from pullback.optim.adam import Adam
from pullback.optim.adamw import AdamW
from pullback.optim.optimizer import Optimizer
from pullback.optim.sgd import SGD
