"""Symbolic graphs are out of scope."""

from pullback.mxnet.base import refusing

__getattr__ = refusing("symbol", "Write the network as a gluon.Block, or with the operators of mx.nd.")
