"""CUDA's switches, which have no effect."""

from pullback import _absent, cuda

matmul = _absent.Settings(
    allow_tf32=False,
    allow_fp16_reduced_precision_reduction=True,
    allow_bf16_reduced_precision_reduction=True,
    fp32_precision="none",
)
is_built = cuda.is_available
flash_sdp_enabled = mem_efficient_sdp_enabled = _absent.never
enable_flash_sdp = enable_mem_efficient_sdp = enable_math_sdp = enable_cudnn_sdp = _absent.no_effect
sdp_kernel = _absent.no_effect_within
