"""The Module API is out of scope."""

from pullback.mxnet.base import refusing

__getattr__ = refusing("module", "Train a gluon.Block with autograd and gluon.Trainer.")
