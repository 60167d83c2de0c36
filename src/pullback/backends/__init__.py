"""Switches for the libraries behind PyTorch. pullback uses none of them, so they can be set but have no effect."""

from pullback.backends import cuda, cudnn, mha, mkl, mkldnn, mps, openmp

fp32_precision = "none"
