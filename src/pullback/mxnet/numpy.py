"""Out of scope. It can be imported, as scripts do by habit, but not used."""

from pullback.mxnet.base import refusing

__getattr__ = refusing("np", "Use mx.nd.")
