"""Blocks: their names, their children and their parameters."""

from __future__ import annotations

import collections
import contextlib
import re
import threading
import warnings
from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import Any, Self

from pullback._core.hooks import RemovableHandle, register
from pullback._kernels.cuda import in_use as gpus_in_use
from pullback.mxnet import ndarray as nd
from pullback.mxnet.base import refuse
from pullback.mxnet.context import Context, current_context
from pullback.mxnet.gluon._shapes import SizingOperators, Unsized
from pullback.mxnet.gluon.parameter import Parameter, ParameterDict, load_into, named_arrays


class HookHandle:
    def __init__(self, handle: RemovableHandle) -> None:
        self.detach = handle.remove

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.detach()


class _Naming(threading.local):
    parent: Block | None = None  # whose name_scope is open


_naming = _Naming()
_top_level_counts: collections.Counter[str] = collections.Counter()


class Block:
    """A part of a network. Blocks and Parameters that are assigned to its attributes become its own."""

    def __init__(self, prefix: str | None = None, params: ParameterDict | None = None) -> None:
        parent = _naming.parent
        self._has_scope = prefix != ""
        if prefix is None:
            counts, kind = parent._counts if parent is not None else _top_level_counts, self._alias()
            prefix = f"{kind}{counts[kind]}_"
            counts[kind] += 1
        if params is not None:
            self._params = ParameterDict(params.prefix, params)
        elif parent is not None:
            self._params = ParameterDict(parent.params.prefix + prefix, parent.params._shared)
        else:
            self._params = ParameterDict(prefix)
        self._prefix: str = prefix if parent is None else parent.prefix + prefix
        self._counts: collections.Counter[str] = collections.Counter()
        self._children: dict[str, Block] = {}
        self._reg_params: dict[str, Parameter] = {}
        self._forward_hooks: OrderedDict[int, Any] = OrderedDict()
        self._forward_pre_hooks: OrderedDict[int, Any] = OrderedDict()

    def _alias(self) -> str:
        return type(self).__name__.lower()

    def __setattr__(self, name: str, value: Any) -> None:
        old = vars(self).get(name)
        for kind in (Block, Parameter):
            if isinstance(old, kind) and not isinstance(value, kind):
                raise TypeError(f"{name} is a {kind.__name__}, and cannot become a {type(value).__name__}")
        if isinstance(value, (Block, Parameter)) and "_children" not in vars(self):
            raise AttributeError(f"{type(self).__name__} must call super().__init__() before it sets {name}")
        if name in ("forward", "hybrid_forward"):
            vars(self)["_is_plain"] = Block._is_plain.__get__(self)
        if isinstance(value, Block):
            self.register_child(value, name)
        elif isinstance(value, Parameter):
            self._reg_params[name] = value
        super().__setattr__(name, value)

    def _summary(self) -> str | None:
        """What `repr` shows in place of the children."""
        return None

    def __repr__(self) -> str:
        lines = (f"  ({name}): " + repr(child).replace("\n", "\n  ") for name, child in self._children.items())
        return f"{type(self).__name__}({self._summary() or ''.join(chr(10) + line for line in lines) + chr(10)})"

    @property
    def prefix(self) -> str:
        return self._prefix

    @property
    def name(self) -> str:
        return self._prefix.removesuffix("_")

    @property
    def params(self) -> ParameterDict:
        """This block's parameters, without those of its children."""
        return self._params

    @contextlib.contextmanager
    def name_scope(self) -> Iterator[None]:
        """Blocks made inside get this block's prefix before their own."""
        outer = _naming.parent
        if self._has_scope:
            _naming.parent = self
        try:
            yield
        finally:
            _naming.parent = outer

    def register_child(self, block: Block, name: str | None = None) -> None:
        if not isinstance(block, Block):
            raise TypeError(f"a child must be a Block, not {type(block).__name__}")
        self._children[str(len(self._children)) if name is None else name] = block

    def register_forward_pre_hook(self, hook: Callable[..., Any]) -> HookHandle:
        return HookHandle(register(self._forward_pre_hooks, hook))

    def register_forward_hook(self, hook: Callable[..., Any]) -> HookHandle:
        return HookHandle(register(self._forward_hooks, hook))

    def apply(self, fn: Callable[[Block], Any]) -> Self:
        for child in self._children.values():
            child.apply(fn)
        fn(self)
        return self

    # ---- Parameters ----

    def collect_params(self, select: str | None = None) -> ParameterDict:
        """The parameters of this block and all below it, or those whose names match `select`."""
        self._warn_of_hidden_children()
        collected = ParameterDict(self._params.prefix)
        own = dict(self._params.items())
        own |= {each.name: each for each in self._reg_params.values() if each not in own.values()}
        collected.update({name: each for name, each in own.items() if not select or re.match(select, name)})
        for child in self._children.values():
            collected.update(child.collect_params(select))
        return collected

    def _warn_of_hidden_children(self) -> None:
        for name, value in vars(self).items():
            if isinstance(value, (list, tuple, dict)) and name != "_children":
                held = value.values() if isinstance(value, dict) else value
                if any(isinstance(each, Block) and each not in self._children.values() for each in held):
                    warnings.warn(
                        f"{type(self).__name__}.{name} is a container with Blocks, whose parameters are not "
                        "collected or trained. Use nn.Sequential, or call register_child on each.",
                        stacklevel=3,
                    )

    def _collect_params_with_prefix(self, prefix: str = "") -> dict[str, Parameter]:
        """The parameters by their paths of attribute names, such as `body.0.weight`."""
        prefix += "." if prefix else ""
        found = {prefix + name: parameter for name, parameter in self._reg_params.items()}
        for name, child in self._children.items():
            found |= child._collect_params_with_prefix(prefix + name)
        return found

    def initialize(
        self, init: Any = "uniform", ctx: Any = None, verbose: bool = False, force_reinit: bool = False
    ) -> None:
        self.collect_params().initialize(init, ctx, verbose, force_reinit)

    def reset_ctx(self, ctx: Any) -> None:
        self.collect_params().reset_ctx(ctx)

    def cast(self, dtype: Any) -> None:
        for child in self._children.values():
            child.cast(dtype)
        for parameter in self._params.values():
            parameter.cast(dtype)

    def save_parameters(self, filename: Any, deduplicate: bool = False) -> None:
        parameters = self._collect_params_with_prefix()
        if deduplicate:
            parameters = {name: each for each, name in {each: name for name, each in parameters.items()}.items()}
        nd.save(filename, {name: parameter._reduce() for name, parameter in parameters.items()})

    def load_parameters(
        self,
        filename: Any,
        ctx: Any = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
        cast_dtype: bool = False,
        dtype_source: str = "current",
    ) -> None:
        """Load a file from `save_parameters`, or one with prefixed names from `save_params` or `export`."""
        arrays, parameters = named_arrays(filename), self._collect_params_with_prefix()
        if not any("." in name for name in arrays) and not arrays.keys() & parameters.keys():
            parameters = dict(self.collect_params().items())
            if not arrays.keys() & parameters.keys():
                arrays = {self.prefix + name: array for name, array in arrays.items()}
        load_into(parameters, arrays, filename, ctx, allow_missing, ignore_extra, cast_dtype, dtype_source)

    load_params = load_parameters

    def save_params(self, filename: Any) -> None:
        self.collect_params().save(filename, strip_prefix=self.prefix)

    # ---- Running ----

    def hybridize(self, active: bool = True, **options: Any) -> None:
        """Blocks always run eagerly, with the results that a compiled graph would give."""

    def _is_plain(self) -> bool:
        """Whether `_on_tensor`, a function of one Tensor, does all that `forward` would."""
        return False

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not (self._forward_pre_hooks or self._forward_hooks):
            return self.forward(*args, **kwargs)
        for hook in list(self._forward_pre_hooks.values()):
            hook(self, args)
        result = self.forward(*args, **kwargs)
        for hook in list(self._forward_hooks.values()):
            hook(self, args, result)
        return result

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define forward")

    def summary(self, *inputs: Any) -> None:
        """Run `inputs` through the network, and print each block's output shape and number of parameters."""
        rows = [("Layer (type)", "Output Shape", "Param #")]

        def note(block: Block, args: Any, result: Any) -> None:
            first = result[0] if isinstance(result, (list, tuple)) else result
            count = sum(parameter.list_data()[0].size for parameter in block.params.values())
            rows.append((f"{type(block).__name__}-{len(rows)}", str(getattr(first, "shape", "")), str(count)))

        with contextlib.ExitStack() as hooks:
            self.apply(lambda block: hooks.enter_context(block.register_forward_hook(note)))
            self(*inputs)
        print("\n".join(f"{name:>24} {shape:>32} {count:>12}" for name, shape, count in rows))
        print("Total params:", sum(parameter.list_data()[0].size for parameter in self.collect_params().values()))


def _context_among(values: Any) -> Context | None:
    """That of the first array, however deep in lists."""
    if isinstance(values, (list, tuple)):
        return next(filter(None, map(_context_among, values)), None)
    return values.context if isinstance(values, nd.NDArray) else None


class HybridBlock(Block):
    """Defines `hybrid_forward(F, x, ...)`, which gets `mx.nd` as `F` and the block's parameters as keywords."""

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if gpus_in_use:
            return self._forward_on_context(args, kwargs)
        for name, parameter in self._reg_params.items():
            if parameter._data is None:
                return self._first_forward(args, kwargs)
            kwargs[name] = parameter._data
        return self.hybrid_forward(nd, *args, **kwargs)

    def _forward_on_context(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The input's context chooses the parameters' copies, and is the current one for what `F` makes."""
        with _context_among([args, list(kwargs.values())]) or current_context() as ctx:
            if not all(parameter._copies for parameter in self._reg_params.values()):
                return self._first_forward(args, kwargs)
            kwargs |= {name: parameter.data(ctx) for name, parameter in self._reg_params.items()}
            return self.hybrid_forward(nd, *args, **kwargs)

    def _first_forward(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        for parameter in self._reg_params.values():
            parameter._require_initialized()
        self.infer_shape(*args)
        operators: Any = nd
        for name, parameter in self._reg_params.items():
            if parameter._is_sized:
                parameter._finish_deferred_init()
                kwargs[name] = parameter.data(current_context())
            else:
                kwargs[name], operators = Unsized(parameter), SizingOperators()
        return self.hybrid_forward(operators, *args, **kwargs)

    def infer_shape(self, *args: Any) -> None:
        """Override it to complete the shapes of this block's parameters from its first inputs."""

    def hybrid_forward(self, F: Any, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define hybrid_forward")

    def export(self, path: Any, epoch: int = 0) -> None:
        refuse("HybridBlock.export, since Symbol is out of scope", "Use save_parameters(), and keep the block's code.")


class SymbolBlock(HybridBlock):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.imports()

    @staticmethod
    def imports(*args: Any, **kwargs: Any) -> None:
        refuse("SymbolBlock, since Symbol is out of scope", "Build the block in code, and call load_parameters().")
