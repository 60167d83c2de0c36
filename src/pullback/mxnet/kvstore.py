"""Key-value stores are out of scope."""

from pullback.mxnet.base import refusing

__getattr__ = refusing("kvstore", "Train in one process: gluon.Trainer needs no store.")
