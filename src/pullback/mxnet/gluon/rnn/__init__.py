"""Recurrent layers and cells."""

from pullback.mxnet.gluon.rnn.rnn_cell import (
    BidirectionalCell,
    DropoutCell,
    GRUCell,
    HybridRecurrentCell,
    HybridSequentialRNNCell,
    LSTMCell,
    ModifierCell,
    RecurrentCell,
    ResidualCell,
    RNNCell,
    SequentialRNNCell,
)
from pullback.mxnet.gluon.rnn.rnn_layer import GRU, LSTM, RNN
