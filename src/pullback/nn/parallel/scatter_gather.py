"""Splitting a batch among devices. pullback has one."""

from pullback import _absent

scatter = scatter_kwargs = gather = replicate = parallel_apply = _absent.refusal(_absent.no_device("cuda"))
