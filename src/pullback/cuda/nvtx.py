"""Marks for a GPU profiler, which have no effect."""

from pullback import _absent

range_push = range_pop = mark = _absent.no_effect
range = _absent.no_effect_within
