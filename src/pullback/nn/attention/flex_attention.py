"""FlexAttention, which libraries import. It needs a compiler, so it is refused."""

from pullback import _absent

_REASON = "pullback does not provide FlexAttention; use scaled_dot_product_attention with a mask"

flex_attention = create_block_mask = _absent.refusal(_REASON, NotImplementedError)
BlockMask, AuxRequest = (_absent.refusing_class(name, _REASON) for name in ("BlockMask", "AuxRequest"))
_DEFAULT_SPARSE_BLOCK_SIZE = 128
