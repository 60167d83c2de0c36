"""Splitting a batch among the GPUs of one process, which pullback does not do."""

from pullback import _absent

scatter = scatter_kwargs = gather = replicate = parallel_apply = _absent.refusal(
    "pullback does not split a batch within a process; use DistributedDataParallel, with a process for each GPU"
)
