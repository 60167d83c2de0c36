"""Gluon: blocks, their parameters, and the trainer."""

from typing import Any

from pullback.mxnet.base import refuse as _refuse
from pullback.mxnet.gluon import block, data, loss, nn, parameter, rnn, trainer, utils
from pullback.mxnet.gluon.block import Block, HybridBlock, SymbolBlock
from pullback.mxnet.gluon.parameter import Constant, DeferredInitializationError, Parameter, ParameterDict
from pullback.mxnet.gluon.trainer import Trainer


def __getattr__(name: str) -> Any:
    _refuse(f"mxnet.gluon.{name}", "docs/mxnet.md lists what it has of Gluon.")
