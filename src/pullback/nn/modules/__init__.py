"""Every layer, in the module where PyTorch keeps it."""

from pullback.nn.modules.activation import ReLU, SiLU, Mish, SELU, Hardsigmoid, Hardswish, LeakyReLU, RReLU, Threshold, Hardtanh, ReLU6, ELU, CELU, Sigmoid, Tanh, LogSigmoid, Softsign, Tanhshrink, GELU, Softplus, Hardshrink, Softshrink, PReLU, GLU, Softmax, Softmin, LogSoftmax, Softmax2d, MultiheadAttention
from pullback.nn.modules.batchnorm import BatchNorm1d, BatchNorm2d, BatchNorm3d, SyncBatchNorm, LazyBatchNorm1d, LazyBatchNorm2d, LazyBatchNorm3d
from pullback.nn.modules.channelshuffle import ChannelShuffle
from pullback.nn.modules.container import Sequential, ModuleList, ModuleDict, ParameterList, ParameterDict
from pullback.nn.modules.conv import Conv1d, Conv2d, Conv3d, ConvTranspose1d, ConvTranspose2d, ConvTranspose3d, LazyConv1d, LazyConv2d, LazyConv3d, LazyConvTranspose1d, LazyConvTranspose2d, LazyConvTranspose3d
from pullback.nn.modules.distance import PairwiseDistance, CosineSimilarity
from pullback.nn.modules.dropout import Dropout, Dropout1d, Dropout2d, Dropout3d, AlphaDropout, FeatureAlphaDropout
from pullback.nn.modules.flatten import Flatten, Unflatten
from pullback.nn.modules.fold import Fold, Unfold
from pullback.nn.modules.instancenorm import InstanceNorm1d, InstanceNorm2d, InstanceNorm3d, LazyInstanceNorm1d, LazyInstanceNorm2d, LazyInstanceNorm3d
from pullback.nn.modules.linear import Identity, Linear, LazyLinear, Bilinear
from pullback.nn.modules.loss import L1Loss, MSELoss, SmoothL1Loss, HuberLoss, NLLLoss, NLLLoss2d, CrossEntropyLoss, BCELoss, BCEWithLogitsLoss, KLDivLoss, PoissonNLLLoss, GaussianNLLLoss, SoftMarginLoss, MultiLabelMarginLoss, MultiLabelSoftMarginLoss, MultiMarginLoss, HingeEmbeddingLoss, MarginRankingLoss, CosineEmbeddingLoss, TripletMarginLoss, TripletMarginWithDistanceLoss, CTCLoss
from pullback.nn.modules.module import Module
from pullback.nn.modules.normalization import LayerNorm, RMSNorm, GroupNorm, LocalResponseNorm
from pullback.nn.modules.padding import ReflectionPad1d, ReflectionPad2d, ReflectionPad3d, ReplicationPad1d, ReplicationPad2d, ReplicationPad3d, CircularPad1d, CircularPad2d, CircularPad3d, ConstantPad1d, ConstantPad2d, ConstantPad3d, ZeroPad1d, ZeroPad2d, ZeroPad3d
from pullback.nn.modules.pixelshuffle import PixelShuffle, PixelUnshuffle
from pullback.nn.modules.pooling import MaxPool1d, MaxPool2d, MaxPool3d, AvgPool1d, AvgPool2d, AvgPool3d, LPPool1d, LPPool2d, LPPool3d, MaxUnpool1d, MaxUnpool2d, MaxUnpool3d, AdaptiveAvgPool1d, AdaptiveAvgPool2d, AdaptiveAvgPool3d, AdaptiveMaxPool1d, AdaptiveMaxPool2d, AdaptiveMaxPool3d, FractionalMaxPool2d, FractionalMaxPool3d
from pullback.nn.modules.rnn import RNNBase, RNN, LSTM, GRU, RNNCellBase, RNNCell, LSTMCell, GRUCell
from pullback.nn.modules.sparse import Embedding, EmbeddingBag
from pullback.nn.modules.upsampling import Upsample, UpsamplingNearest2d, UpsamplingBilinear2d
