"""The layers of `nn` as functions. The modules of this package each hold one topic."""

from pullback._ops.products import linear
from pullback.nn.functional._activations import relu, tanh, sigmoid, leaky_relu, prelu, rrelu, threshold, hardtanh, relu6, hardsigmoid, hardswish, elu, selu, celu, gelu, silu, softplus, logsigmoid, mish, glu, hardshrink, softshrink, tanhshrink, softsign, softmax, softmin, log_softmax, gumbel_softmax, relu_, leaky_relu_, rrelu_, threshold_, hardtanh_, elu_, selu_, celu_
from pullback.nn.functional._attention import scaled_dot_product_attention, multi_head_attention_forward
from pullback.nn.functional._classification import nll_loss, cross_entropy, linear_cross_entropy, multi_margin_loss, multilabel_margin_loss, ctc_loss
from pullback.nn.functional._convolution import bilinear, conv1d, conv2d, conv3d, conv_transpose1d, conv_transpose2d, conv_transpose3d, conv_tbc
from pullback.nn.functional._distance import cosine_similarity, pairwise_distance, pdist
from pullback.nn.functional._dropout import dropout, dropout1d, dropout2d, dropout3d, alpha_dropout, feature_alpha_dropout
from pullback.nn.functional._embedding import one_hot, embedding, embedding_bag
from pullback.nn.functional._losses import mse_loss, l1_loss, smooth_l1_loss, huber_loss, binary_cross_entropy, binary_cross_entropy_with_logits, multilabel_soft_margin_loss, soft_margin_loss, kl_div, poisson_nll_loss, gaussian_nll_loss, margin_ranking_loss, hinge_embedding_loss, cosine_embedding_loss, triplet_margin_with_distance_loss, triplet_margin_loss
from pullback.nn.functional._normalization import batch_norm, instance_norm, layer_norm, rms_norm, group_norm, local_response_norm, normalize
from pullback.nn.functional._padding import pad
from pullback.nn.functional._patches import unfold, fold, pixel_shuffle, pixel_unshuffle, channel_shuffle
from pullback.nn.functional._pooling import max_pool1d, max_pool2d, max_pool3d, avg_pool1d, avg_pool2d, avg_pool3d, lp_pool1d, lp_pool2d, lp_pool3d, max_unpool1d, max_unpool2d, max_unpool3d, adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d, adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d, fractional_max_pool2d, fractional_max_pool3d, max_pool1d_with_indices, max_pool2d_with_indices, max_pool3d_with_indices, adaptive_max_pool1d_with_indices, adaptive_max_pool2d_with_indices, adaptive_max_pool3d_with_indices
from pullback.nn.functional._resampling import interpolate, upsample, upsample_nearest, upsample_bilinear, grid_sample, affine_grid
