"""When to record a compiled function, and what to say when it cannot be skipped. See Note [Skipping]."""

from __future__ import annotations

import contextlib
import functools
import operator
import sys
import threading
from collections.abc import Callable, Iterator
from types import FunctionType, MethodType
from typing import Any

import pullback
from pullback._core import errors, native, thread_state, user_site
from pullback._core.native import MISSED, skip_call
from pullback._core.replay import policy
from pullback._kernels.dispatch import record_with
from pullback._kernels.plans.values import Unplannable
from pullback._kernels.recording import Recorder
from pullback.compiler._results import Templates, containers_in
from pullback.compiler._tracing import Names, Tracer
from pullback.compiler._walk import Walk

MOST_RECORDED_CALLS = 8  # of one function, for its different shapes and modes
SKIPS_TO_REPAY = 256  # a recording costs about what a hundred or two skipped calls save
_busy = threading.Lock()  # while a call is traced. Compiled functions within it then simply run


class CompiledFunction:
    """A call that is not skipped may be traced. The next one is then recorded, with guards on what the trace named."""

    def __init__(self, function: Callable[..., Any], warns: bool) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._warns = function, warns
        self._calls: list[Any] = []
        self._names: Names | None = None
        self._refusal: str | None = None  # why the latest attempt to record it failed
        self._wait = 0 if policy.mode is policy.Mode.ALWAYS else 1  # calls until the next trace
        self._patience, self._skips_before = 1, 0

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        result = skip_call(self._calls, args, kwargs)
        return self._run(args, kwargs) if result is MISSED else result

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        is_method = instance is not None and isinstance(self._function, (FunctionType, CompiledFunction))
        return MethodType(self, instance) if is_method else self

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._function, name)

    def __reduce__(self) -> Any:
        """A decorated function goes by its name. A copy of a compiled method belongs to the copy of its object."""
        name = vars(self).get("__qualname__", "")
        found = functools.reduce(
            lambda owner, part: getattr(owner, part, None), name.split("."), sys.modules.get(self.__module__)
        )
        return name if found is self else (pullback.compile, (self._function,))

    def _run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Call the function, since none of its recorded calls will do."""
        obstacle = native.obstacle_to_skipping()
        if obstacle is None and sys.gettrace() is not None:
            obstacle = "a debugger or a coverage tool is tracing"
        if not _busy.locked():
            cause = obstacle or self._why_not(args, kwargs)
            policy.count_miss(f"a compiled function ran in Python: {cause}", user_site())
        self._wait -= obstacle is None
        if obstacle is not None or self._wait >= 0 or not _busy.acquire(blocking=False):
            return self._function(*args, **kwargs)
        try:
            return self._study(args, kwargs)
        finally:
            _busy.release()

    def _why_not(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
        if not self._calls:
            return self._refusal or "it has not been recorded yet"
        change: str = self._calls[0].why_not(args, kwargs)
        return change if self._refusal is None else f"{change}, and it was not recorded anew: {self._refusal}"

    def _study(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Call the function. Trace it, and record it too if an earlier call has been traced."""
        names, self._names = self._names, None
        try:
            attempt = None if names is None else _Attempt(self._function, args, kwargs, names)
        except Unplannable as refusal:
            self._refuse(refusal)
            return self._function(*args, **kwargs)
        tracer = Tracer()
        try:
            options = attempt.renewed_options() if attempt else contextlib.nullcontext()
            with options, attempt.recording if attempt else Recorder():
                result = tracer.run(self._function, args, kwargs)
        finally:
            record_with(None)  # Ctrl-C may have struck within the recorder's `__enter__` or `__exit__`
        try:
            ran = tracer.names()
            if attempt is None or names is None:
                self._names = ran
            elif attempt.walk.covers(ran):
                self._add(attempt.finish(result, ran))
            else:
                self._names = names | ran  # so that calls which take turns are covered in the end
                raise Unplannable("it runs other lines from call to call")
        except Unplannable as refusal:
            self._refuse(refusal)
        return result

    def _add(self, call: Any) -> None:
        """Recordings that are seldom used come ever more seldom."""
        skips, self._skips_before = native.count_skips() - self._skips_before, native.count_skips()
        cost = SKIPS_TO_REPAY if len(self._calls) == MOST_RECORDED_CALLS else 0  # the first few come at once
        is_wasted = self._calls and skips < cost + 2 * self._patience
        self._patience = 2 * self._patience if is_wasted else max(self._patience // 2, 1)
        self._refusal, self._wait = None, self._patience - 1
        self._calls[:] = [call, *self._calls[: MOST_RECORDED_CALLS - 1]]

    def _refuse(self, refusal: Unplannable) -> None:
        """It is tried again, ever more seldom, since an obstacle may pass, as making an optimizer's state does."""
        self._refusal, self._wait, self._patience = str(refusal), self._patience - 1, 4 * self._patience
        if self._warns and self._wait:
            self._warns = False
            errors.warn(
                f"This compiled function runs in Python, where fullgraph=True asks for a plan alone: {refusal}."
            )


class _Attempt:
    """The guards and the recording of one call, which is made within `recording` and `renewed_options()`."""

    def __init__(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], names: Names) -> None:
        self._args, self._kwargs, self._modes = args, kwargs, _modes()
        self._outline, self._tensors = native.flatten_arguments(args, kwargs)
        walk = self.walk = Walk(function, [*self._outline, *map(type, self._tensors)], names)
        self._options = [(group, key, _renewed(group[key])) for group, key, position in walk.numbers if position <= 0]
        with self.renewed_options():
            self.recording = native.CallRecording(
                self._outline, self._tensors, walk.tensors, walk.states, walk.numbers, walk.guards
            )

    @contextlib.contextmanager
    def renewed_options(self) -> Iterator[None]:
        """Each option that may change is for now an equal new float, by which the recorder knows it."""
        originals = [group[key] for group, key, _ in self._options]
        try:
            for group, key, renewed in self._options:
                group[key] = renewed
            yield
        finally:
            for (group, key, renewed), original in zip(self._options, originals):
                if group.get(key) is renewed:
                    group[key] = original

    def finish(self, result: Any, ran: Names) -> Any:
        outline, tensors = native.flatten_arguments(self._args, self._kwargs)
        if not native.is_same_outline(outline, self._outline) or any(map(operator.is_not, tensors, self._tensors)):
            raise Unplannable("the call changes a list or a dict among its arguments")
        if _modes() != self._modes:
            raise Unplannable("the call leaves grad mode or another mode changed")
        self.walk.require_no_change()
        templates = Templates(self.recording, self.walk.seen, containers_in((self._args, self._kwargs)))
        call = self.recording.finish(templates.of(result))
        self.walk.require_no_hidden_call(ran)
        return call


def _renewed(option: Any) -> Any:
    return tuple(map(_renewed, option)) if type(option) is tuple else float.fromhex(option.hex())


def _modes() -> tuple[Any, ...]:
    state = thread_state()
    return state.grad_enabled, state.inference, state.forward_enabled, native.obstacle_to_skipping()
