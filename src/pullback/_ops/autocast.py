"""Mixed precision: which ops change the dtype of their operands inside `autocast`, and how.

Note [Autocast]. Autocast acts where a public name is called, not on primitives, since the policy belongs to the whole
op: `softmax` runs in float32 unless it is given `dtype=`, and `linalg.solve` must keep float32 although it multiplies
matrices. Each public wrapper (see Note [Publication]) therefore starts with

    if name in ARMED and applies():
        return run(name, function, args, kwargs)

`ARMED` is empty until a program first switches autocast on. `applies` is false when the caller is itself the inside of
an op, a derivative rule or an optimizer, so those may use `@` and `exp` freely.
"""

from __future__ import annotations

import sys
import threading
import weakref
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from pullback._core import Tensor, dtypes, errors, links, thread_state
from pullback._core.define import primitive

Op = Callable[..., Any]
Args = tuple[Any, ...]
Keywords = dict[str, Any]


class Settings(NamedTuple):
    """What one thread has asked for. It is replaced, never edited, so `checkpoint` can keep it."""

    enabled: tuple[str, ...] = ()  # device types
    lower_dtypes: Mapping[str, dtypes.dtype] = {"cpu": dtypes.bfloat16, "cuda": dtypes.float16}
    cache_enabled: bool = True
    depth: int = 0  # of nested `autocast` blocks

    def switched(self, device_type: str, is_on: bool) -> Settings:
        others = tuple([each for each in self.enabled if each != device_type])
        return self._replace(enabled=(*others, device_type) if is_on else others)

    def lowering(self, device_type: str, dtype: dtypes.dtype) -> Settings:
        return self._replace(lower_dtypes={**self.lower_dtypes, device_type: dtype})


class _CachedCast(NamedTuple):
    weight: weakref.ref[Tensor]  # its callback drops the entry
    array: Any
    version: int
    rounded: Tensor  # without history


class _Thread(threading.local):
    def __init__(self) -> None:
        self.settings = Settings()
        self.casts: dict[int, _CachedCast] = {}  # by the id of a weight


_thread = _Thread()
ARMED: set[str] = set()
on_first_use: list[Callable[[], None]] = []


def settings() -> Settings:
    return _thread.settings


def use_settings(new: Settings) -> None:
    if new.enabled and not ARMED:
        for prepare in on_first_use:
            prepare()
        ARMED.update(NAMED_OPS)
    _thread.settings = new
    if not new.depth:
        clear_cache()


def clear_cache() -> None:
    _thread.casts.clear()


# ---- Casts ----

# A cast that was done earlier, with a node of its own. The engine then adds the gradients of all the uses of a weight
# in the weight's dtype, and it does not matter whether the first use was recorded.
cast_again = primitive(
    "to_copy_again",
    "rounded self",
    lambda xp, rounded, x: rounded,
    [None, lambda g: g],
    is_view=True,
    passes_reach=True,
    node="ToCopyBackward0",
)


def _cast_weight(weight: Tensor, dtype: dtypes.dtype) -> Tensor:
    """A cast whose memory all uses share, for as long as the weight is unchanged."""
    state, casts, key = thread_state(), _thread.casts, id(weight)
    is_watched = state.observer is not None or state.watch is not None  # these must see each read of the weight
    may_change_unseen = weight._storage.address_known or weight._storage.is_shared
    if is_watched or may_change_unseen or weight._levels or weight._tangents:
        return links.cast(weight, dtype)
    cached = casts.get(key)
    array, version = weight._physical, weight._version
    if cached is not None and cached.array is array and cached.version == version and cached.rounded.dtype is dtype:
        return cast_again(cached.rounded, weight)._alias()
    result = links.cast(weight, dtype)
    reference = weakref.ref(weight, lambda _: casts.pop(key, None))
    casts[key] = _CachedCast(reference, array, version, result._over(result._physical, ()))
    return result


def _is_eligible(tensor: Tensor, device_type: str) -> bool:
    is_there = tensor._device.type == device_type
    return is_there and tensor.is_floating_point() and tensor.dtype is not dtypes.float64


def cast(value: Any, device_type: str, dtype: dtypes.dtype) -> Any:
    """`value` with each eligible tensor in it as `dtype`."""
    if isinstance(value, Tensor):
        if value.dtype is dtype or not _is_eligible(value, device_type):
            return value
        if value.requires_grad and value.is_leaf and dtype.itemsize == 2 and _thread.settings.cache_enabled:
            return _cast_weight(value, dtype)
        return links.cast(value, dtype)
    if type(value) is tuple or type(value) is list:
        return type(value)([cast(item, device_type, dtype) for item in value])
    return value


def lower_dtype_for(tensor: Tensor) -> dtypes.dtype | None:
    """The 16-bit dtype to which autocast would now cast `tensor`, if any. For layers that place their own casts."""
    current = _thread.settings
    return next((current.lower_dtypes[each] for each in current.enabled if _is_eligible(tensor, each)), None)


def widens_sums_for(tensor: Tensor) -> bool:
    """Whether autocast would now run a softmax or a sum of `tensor` in float32, as it does only on CUDA."""
    return any(POLICIES[each].get("sum") is _float32 and _is_eligible(tensor, each) for each in settings().enabled)


# ---- Policies: each calls `op` on the arguments that it should get ----


def _call_as(dtype: dtypes.dtype, device_type: str, op: Op, args: Args, kwargs: Keywords) -> Any:
    if kwargs:
        kwargs = {keyword: cast(value, device_type, dtype) for keyword, value in kwargs.items()}
    return op(*[cast(value, device_type, dtype) for value in args], **kwargs)


def _lower_precision(device_type: str, op: Op, args: Args, kwargs: Keywords) -> Any:
    return _call_as(_thread.settings.lower_dtypes[device_type], device_type, op, args, kwargs)


def _einsum(device_type: str, op: Op, args: Args, kwargs: Keywords) -> Any:
    """With one operand the result may be a view, and must not show the memory of a cached cast."""
    result = _lower_precision(device_type, op, args, kwargs)
    operands = [each for arg in args for each in (arg if type(arg) in (list, tuple) else (arg,))]
    tensors = [each for each in operands if isinstance(each, Tensor)]
    return result.clone() if len(tensors) == 1 and id(tensors[0]) in _thread.casts else result


def _contraction(device_type: str, op: Op, args: Args, kwargs: Keywords) -> Any:
    """On the CPU `einsum` is lowered only if it is a matrix product, which sums over an axis that operands share."""
    kept: Any
    if args and isinstance(args[0], str):
        given, _, kept = args[0].replace(" ", "").replace("...", "").partition("->")
        subscripts: list[Any] = given.split(",")
    else:
        subscripts, kept = list(args[1::2]), args[-1] if len(args) % 2 and len(args) > 1 else ()
    labels = [label for each in subscripts if isinstance(each, (str, list, tuple)) for label in set(each) - {...}]
    if any(labels.count(label) > 1 and label not in kept for label in labels):
        return _lower_precision(device_type, op, args, kwargs)
    return op(*args, **kwargs)


def _float32(device_type: str, op: Op, args: Args, kwargs: Keywords) -> Any:
    if any(isinstance(value, (dtypes.dtype, type)) for value in (*args, *kwargs.values())):  # the caller has chosen
        return op(*args, **kwargs)
    return _call_as(dtypes.float32, device_type, op, args, kwargs)


def _widest(device_type: str, op: Op, args: Args, kwargs: Keywords) -> Any:
    tensors = [value for value in (*args, *kwargs.values()) if isinstance(value, Tensor)]
    if len({tensor.dtype for tensor in tensors if _is_eligible(tensor, device_type)}) < 2:
        return op(*args, **kwargs)
    return _call_as(dtypes.float32, device_type, op, args, kwargs)


def _interpolation(device_type: str, op: Op, args: Args, kwargs: Keywords) -> Any:
    if kwargs.get("mode", args[3] if len(args) > 3 else None) == "area":  # this mode is average pooling
        return op(*args, **kwargs)
    return _float32(device_type, op, args, kwargs)


def _tensor_product(device_type: str, op: Op, args: Args, kwargs: Keywords) -> Any:
    """On the CPU, `inner` and `tensordot` are lowered unless they come down to `dot` or to scaling by a number."""
    ranks = [value.ndim for value in (*args, *kwargs.values()) if isinstance(value, Tensor)][:2]
    if op.__name__ == "inner":
        is_matrix_product = all(ranks) and sum(ranks) > 2
    else:
        dims = kwargs.get("dims", args[2] if len(args) > 2 else 2)
        dims = dims.tolist() if isinstance(dims, Tensor) else dims
        summed = len(dims[0]) if isinstance(dims, (list, tuple)) and dims and hasattr(dims[0], "__len__") else dims
        is_matrix_product = ranks != [summed, summed]
    return _lower_precision(device_type, op, args, kwargs) if is_matrix_product else op(*args, **kwargs)


def _without_indices(device_type: str, op: Op, args: Args, kwargs: Keywords) -> Any:
    if kwargs.get("return_indices", len(args) > 6 and args[6]):
        return op(*args, **kwargs)
    return _float32(device_type, op, args, kwargs)


def _padding(device_type: str, op: Op, args: Args, kwargs: Keywords) -> Any:
    mode, amounts = (kwargs.get(name, args[at] if len(args) > at else ()) for name, at in (("mode", 2), ("pad", 1)))
    if mode == "replicate" or (mode == "reflect" and len(amounts or ()) < 6):
        return _float32(device_type, op, args, kwargs)
    return op(*args, **kwargs)


def _refused(device_type: str, op: Op, args: Args, kwargs: Keywords) -> Any:
    if any(isinstance(value, Tensor) and value.device.type == device_type for value in (*args, *kwargs.values())):
        raise RuntimeError(
            "binary_cross_entropy and BCELoss are unsafe to autocast: near 0 and 1 their gradient does not fit in 16 "
            "bits. Leave out the sigmoid and use binary_cross_entropy_with_logits or BCEWithLogitsLoss."
            + errors.here("it is called")
        )
    return op(*args, **kwargs)


def _by_name(names: dict[Op, str]) -> dict[str, Op]:
    return {name: policy for policy, listed in names.items() for name in listed.split()}


# By device type, then by the name of a function, method or operator in any namespace. These are the ops that PyTorch
# lists, and those that get their dtype from a listed op because PyTorch composes them from it.
POLICIES = {
    "cpu": _by_name(
        {
            _lower_precision: """
                __matmul__ __rmatmul__ addbmm addmm baddbmm bmm chain_matmul conv1d conv2d conv3d conv_tbc
                conv_transpose1d conv_transpose2d conv_transpose3d linear matmul mm multi_dot prelu
                scaled_dot_product_attention vecdot
            """,
            _float32: """
                adaptive_avg_pool3d adaptive_max_pool3d avg_pool3d binary_cross_entropy
                binary_cross_entropy_with_logits cdist cholesky cholesky_ex cholesky_inverse cholesky_solve cond
                cosine_embedding_loss cross_entropy ctc_loss eig eigh eigvals eigvalsh fake_quantize_per_tensor_affine
                fft fft2 fftn fractional_max_pool2d fractional_max_pool3d geqrf grid_sample hfft hinge_embedding_loss
                householder_product huber_loss ifft ifft2 ifftn ihfft inv inv_ex inverse irfft irfft2 irfftn kl_div
                l1_loss linear_cross_entropy lp_pool3d lstsq lu lu_solve margin_ranking_loss matrix_rank
                max_unpool1d max_unpool2d max_unpool3d mse_loss multi_margin_loss multilabel_margin_loss nanquantile
                nll_loss orgqr ormqr pinverse poisson_nll_loss polar prod qr quantile rfft rfft2 rfftn smooth_l1_loss
                soft_margin_loss solve stft svd svdvals tensorinv tensorsolve trace triangular_solve
                triplet_margin_loss view_as_complex
            """,
            _widest: "index_copy",
            _contraction: "einsum",
            _tensor_product: "inner tensordot",
            _without_indices: "max_pool3d",
            _padding: "pad",
        }
    ),
    "cuda": _by_name(
        {
            _lower_precision: """
                __matmul__ __rmatmul__ addbmm addmm addmv addr baddbmm bmm chain_matmul conv1d conv2d conv3d conv_tbc
                conv_transpose1d conv_transpose2d conv_transpose3d linear matmul mm multi_dot mv prelu
                scaled_dot_product_attention vecdot
            """,
            _float32: """
                __pow__ __rdiv__ __rpow__ __rtruediv__ acos asin binary_cross_entropy_with_logits cdist cosh
                cosine_embedding_loss cosine_similarity cross_entropy ctc_loss cumprod cumsum cumulative_trapezoid dist
                erfinv exp expm1 gaussian_nll_loss group_norm gumbel_softmax hinge_embedding_loss huber_loss kl_div
                l1_loss layer_norm linear_cross_entropy local_response_norm log log10 log1p log2 log_softmax logsumexp
                lp_pool1d lp_pool2d lp_pool3d margin_ranking_loss matrix_norm mse_loss multi_margin_loss
                multilabel_margin_loss multilabel_soft_margin_loss nll_loss norm normalize pairwise_distance pdist
                poisson_nll_loss pow prod reciprocal renorm rms_norm rsqrt sinh smooth_l1_loss soft_margin_loss softmax
                softmin softplus square sum sum_to_size tan trapezoid triplet_margin_loss
                triplet_margin_with_distance_loss upsample_bilinear upsample_nearest vector_norm
            """,
            _widest: "addcdiv addcmul atan2 bilinear cross dot grid_sample index_put inner scatter_add tensordot",
            _einsum: "einsum",
            _interpolation: "interpolate upsample",
            _refused: "binary_cross_entropy",
        }
    ),
}
OPERATORS = {name for table in POLICIES.values() for name in table if name.startswith("__")}
NAMED_OPS = {name for table in POLICIES.values() for name in table} - OPERATORS


# ---- What a public wrapper calls ----

# A call from one of these modules is a part of another op, so autocast leaves its operands as they are.
_INSIDE = """
    _ops. _tensor_api.publication distributed. explain. fft linalg nn.functional. nn.grad nn.init nn.utils. optim.
    special testing vision.transforms.
"""
_INSIDE_OPS = tuple(f"pullback.{module}" for module in _INSIDE.split())
_RELAYING_FILES = ("<relay>", "_tensor_api/relays.py", "_ops/overriding.py")  # see Note [Overriding]


def applies() -> bool:
    """Whether the public function that asks has been called under autocast, and not as a part of another op."""
    if not _thread.settings.enabled or thread_state().in_rule:
        return False
    caller = sys._getframe(1).f_back
    while caller is not None and caller.f_code.co_filename.endswith(_RELAYING_FILES):
        caller = caller.f_back
    return caller is None or not caller.f_globals.get("__name__", "").startswith(_INSIDE_OPS)


def run(name: str, op: Op, args: Args, kwargs: Keywords) -> Any:
    """Call `op` by the policy for `name`. A policy casts only the tensors on its own type of device."""
    if kwargs.get("out") is None:
        enabled = _thread.settings.enabled
        for device_type in enabled if len(enabled) < 2 else _types_among((*args, *kwargs.values()), enabled):
            if (policy := POLICIES[device_type].get(name)) is not None:
                return policy(device_type, op, args, kwargs)
    return op(*args, **kwargs)


def _types_among(values: Args, enabled: tuple[str, ...]) -> list[str]:
    """The type of device on which an op runs, if it is enabled. A GPU's op may take 0-d tensors from the host."""
    items = [item for value in values for item in (value if type(value) in (list, tuple) else (value,))]
    found = {item._device.type for item in items if isinstance(item, Tensor)}
    return [each for each in (found - {"cpu"} or found) if each in enabled]
