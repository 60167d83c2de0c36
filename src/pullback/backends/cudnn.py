"""cuDNN's switches, which have no effect."""

from pullback import _absent

enabled = allow_tf32 = True
benchmark = deterministic = False
fp32_precision = "none"
conv, rnn = _absent.Settings(fp32_precision="tf32"), _absent.Settings(fp32_precision="tf32")
is_available = is_acceptable = _absent.never
version = _absent.no_effect
flags = _absent.no_effect_within
