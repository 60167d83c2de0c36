"""Out of scope. It can be imported, as scripts do by habit, but not used."""

from pullback.mxnet.base import refusing

__getattr__ = refusing("gluon.model_zoo", "Define the network, then call load_parameters.")
