"""The core's error messages. Each names the op, the user's lines and a remedy (rule 6)."""

from __future__ import annotations

import linecache
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pullback._core.native import Cut, Node, Primitive, Site

GRAD_OF_NON_LEAF = (  # programs filter this warning by its first words
    "The .grad attribute of a Tensor that is not a leaf is None, since backward does not fill it. "
    "Call .retain_grad() on the tensor before backward if you want it."
)
SCALAR_WITHOUT_HISTORY = (  # and this one
    "Converting a tensor with requires_grad=True to a scalar drops its history, so no gradient flows through the "
    "number. Write .item() or .detach() if that is meant, and otherwise use torch's functions, such as exp and stack."
)


def place(label: str, site: Site | None) -> str:
    """One line of a message: what happened, where, and the source there."""
    if site is None:
        return ""
    source = linecache.getline(site.file, site.line).strip()
    return f"\n  {label} at {site.file}:{site.line}" + (f"\n      {source}" if source else "")


def here(label: str) -> str:
    from pullback._core.native import user_site

    return place(label, user_site())


_warned: dict[str, dict[Any, Any]] = {}  # by file


def warn(message: str) -> None:
    """Warn at the user's line, once for each line."""
    from pullback._core.native import user_site

    site = user_site()
    warnings.warn_explicit(message, UserWarning, site.file, site.line, registry=_warned.setdefault(site.file, {}))


given_once: set[str] = set()  # the messages that `warn_once` will not give again
warns_always = False


def warn_once(message: str) -> None:
    """Warn once in a process, of a habit that working programs have too. Replay can then skip the later calls."""
    if message not in given_once:
        warn(message)
        if not warns_always:
            given_once.add(message)


def origin(node: Node | None) -> str:
    if node is None:
        return ""
    return place(
        f"{type(node).__name__} was recorded{' by the backward of the op' * node._made_by_backward}", node._site
    )


def freed_graph(node: Node, again: Site | None) -> RuntimeError:
    return RuntimeError(
        "Trying to backward through the graph a second time: the values that it saved have been freed."
        + origin(node)
        + place("its saved values were freed by the backward pass", node._freed_at)
        + place("they are needed again", again)
        + "\nPass retain_graph=True to the first pass, or add the losses and call backward once. If this tensor is "
        "carried over from an earlier iteration, detach() it or compute it again."
    )


def stale_weight(node: Node | None, shape: Sequence[int], writes: Sequence[Site | None]) -> RuntimeError:
    changes = "".join(dict.fromkeys(place("it was written", site) for site in writes))
    return RuntimeError(
        f"a value that backward needs has been modified by an inplace operation: a leaf of shape {list(shape)} that "
        "requires grad has changed since the forward pass."
        + origin(node)
        + (changes or "\n  it was written through NumPy, DLPack or another process that shares its memory")
        + "\nCall backward before the weights change (before optimizer.step()), or run the forward pass again. To "
        "differentiate the forward pass as it ran, on the old weights, use `with autograd.allow_stale_weights():`."
    )


def no_graph(what: str, cut: Cut | None) -> RuntimeError:
    problem = f"{what} does not require grad and does not have a grad_fn."
    if cut is None:
        from pullback._core.native import thread_state

        hint = place("a value last left the graph, as Python or NumPy numbers,", thread_state().last_escape)
        return RuntimeError(
            problem
            + hint
            + here("its gradient was asked for")
            + "\nNothing that it was computed from requires grad. Set "
            "requires_grad=True on the inputs before the forward pass, and keep values as tensors: .item() and "
            "NumPy leave the graph. A gradient can be differentiated only if it was taken with create_graph=True."
        )
    return RuntimeError(
        problem
        + place(f"the graph was cut by {cut.cause}", cut.site)
        + here("its gradient was asked for")
        + "\nCompute it from the original tensors, with grad enabled and without that cut."
    )


def write_to_leaf(through_view: bool) -> RuntimeError:
    return RuntimeError(
        f"{'a view of ' * through_view}a leaf Variable that requires grad cannot take an in-place operation."
        + here("it is written")
        + "\nTo change its value, write under `with torch.no_grad():`. To clear its gradient, call "
        "`tensor.grad.zero_()`. To differentiate through the write, write to a clone()."
    )


def write_to_unrecorded_view() -> RuntimeError:
    return RuntimeError(
        "A view was created in no_grad mode and is being modified inplace with grad mode enabled."
        + here("it is written")
        + "\nMake the view and the write in the same mode: both under no_grad, or both outside it."
    )


def overlapping_write(shape: Sequence[int]) -> RuntimeError:
    return RuntimeError(
        f"cannot write to this tensor of shape {list(shape)}: several of its elements share a single memory "
        "location, as they do after expand." + here("it is written") + "\nWrite to a clone()."
    )


def read_only_write() -> RuntimeError:
    return RuntimeError("this tensor shares the memory of a read-only NumPy array. Write to a clone().")


def unusable_strides(strides: Sequence[int]) -> ValueError:
    return ValueError(
        f"the numpy array has strides {tuple(strides)}, but a tensor's strides cannot be negative or a fraction "
        "of an element. Pass array.copy()."
    )


def unfit_result(result: Sequence[int], target: Sequence[int]) -> RuntimeError:
    return RuntimeError(f"output with shape {list(target)} doesn't match the broadcast shape {list(result)}")


def unfit_dtype(result: object, target: object) -> RuntimeError:
    return RuntimeError(f"result type {result} can't be cast to the desired output type {target}")


def unfit_grad(tensor: Any, grad: Any) -> RuntimeError:
    if grad is tensor:
        return RuntimeError("can't assign a tensor as its own grad")
    return RuntimeError(
        f"attempting to assign a gradient of size {list(grad.shape)} and {grad.dtype} to a tensor of size "
        f"{list(tensor.shape)} and {tensor.dtype}; they must be the same"
    )


def requires_grad_of_non_leaf(node: Node) -> RuntimeError:
    return RuntimeError(
        "requires_grad can be switched off only for leaf variables, and this tensor was computed."
        + origin(node)
        + "\nTo use a computed tensor without its history, use tensor.detach()."
    )


def reshaped_history(node: Node, old: Sequence[int], new: Sequence[int]) -> RuntimeError:
    return RuntimeError(
        f"cannot change a computed tensor from shape {list(old)} to {list(new)} outside the graph."
        + origin(node)
        + here("its shape is changed")
        + "\nChange the shape with grad enabled, or detach() the tensor first."
    )


def reshaped_leaf(shape: Sequence[int], gradient: Sequence[int], site: Site | None) -> RuntimeError:
    return RuntimeError(
        f"a gradient of shape {list(gradient)}, or an earlier .grad, no longer fits its leaf of shape {list(shape)}."
        + place("the leaf's data was replaced", site)
        + "\nSet .grad to None and run the forward pass again after changing a leaf's shape."
    )


def values_under_vmap() -> RuntimeError:
    return RuntimeError(
        "vmap: the values of a batched tensor cannot be read (.item(), NumPy, an `if` on it, or an op whose "
        "result's shape depends on them)." + here("they are read") + "\nUse torch.where in place of control flow."
    )


def batched_write() -> RuntimeError:
    return RuntimeError(
        "vmap: a batched value cannot be written in place to a tensor that is not batched."
        + here("it is written")
        + "\nUse the out-of-place op, or make the target from a batched tensor with zeros_like or new_zeros."
    )


def backward_under_vmap() -> RuntimeError:
    return RuntimeError("vmap: .grad cannot hold a batched gradient. Use func.grad or autograd.grad inside vmap.")


def mixed_devices(what: str, tensors: Sequence[Any]) -> RuntimeError:
    first_on = {tensor._device.name: tensor for tensor in reversed(tensors)}
    names = list(dict.fromkeys(tensor._device.name for tensor in tensors))
    listed = ", ".join(f"{first_on[name].dtype} {list(first_on[name].shape)} on {name}" for name in names)
    return RuntimeError(
        f"Expected all tensors to be on the same device, but found at least two devices, {' and '.join(names)}! "
        f"({what}: {listed})" + here("they meet") + "\nMove one with .to(device), or make it there with device=."
    )


def not_a_tensor(primitive: Primitive, value: object) -> TypeError:
    return TypeError(f"{primitive.name}(): argument 'input' must be Tensor, not {type(value).__name__}")


def broadcast_mismatch(name: str, shapes: Sequence[Sequence[int]]) -> RuntimeError | None:
    rank = max(map(len, shapes), default=0)
    for back in range(1, rank + 1):
        sizes = list(dict.fromkeys(shape[-back] for shape in shapes if len(shape) >= back and shape[-back] != 1))
        if len(sizes) > 1:
            return RuntimeError(
                f"{name}: The size of tensor a ({sizes[0]}) must match the size of tensor b ({sizes[1]}) at "
                f"non-singleton dimension {rank - back} (shapes {', '.join(str(list(shape)) for shape in shapes)})"
            )
    return None


def cannot_expand(shape: Sequence[int], wanted: list[int], axis: int) -> RuntimeError:
    return RuntimeError(
        f"The expanded size of the tensor ({wanted[axis]}) must match the existing size ({shape[axis - len(wanted)]}) "
        f"at non-singleton dimension {axis}. Target sizes: {wanted}. Tensor sizes: {list(shape)}"
    )


def kernel_failed(primitive: Primitive, args: Sequence[Any], error: Exception) -> Exception:
    """What a kernel's refusal means to the user. Working it out only on failure keeps checks off the hot path."""
    tensors = [value for value in args if hasattr(value, "_physical")]
    if not tensors:
        return not_a_tensor(primitive, args[0])
    if primitive.elementwise and (mismatch := broadcast_mismatch(primitive.name, [t.shape for t in tensors])):
        return mismatch
    if primitive.diagnose is not None and (message := primitive.diagnose(*args)):
        return RuntimeError(message)
    operands = ", ".join(f"{tensor.dtype} {list(tensor.shape)}" for tensor in tensors)
    kind = IndexError if isinstance(error, IndexError) else RuntimeError
    return kind(f"{primitive.name} of {operands}: {error}")


def constant_input(position: int, cut: Cut | None) -> RuntimeError:
    return RuntimeError(
        f"element {position} of inputs does not require grad, so there is no gradient with respect to it."
        + (place(f"the graph was cut by {cut.cause}", cut.site) if cut else "")
        + here("its gradient was asked for")
        + "\nCall requires_grad_() on it before the forward pass."
    )


def unused_input(position: int, target: Node, root: Node | None) -> RuntimeError:
    return RuntimeError(
        f"element {position} of inputs seems not to have been used in the graph of the outputs."
        + (place(f"it was made by {type(target).__name__}", target._site))
        + (place(f"the output was made by {type(root).__name__}", root._site) if root else "")
        + here("its gradient was asked for")
        + "\nPass the very tensor that the forward pass used, not a slice or a copy taken later, and look for a "
        "detach() or no_grad in between. With allow_unused=True its gradient is None."
    )
