"""Ops that most programs never call. Each module loads when one of its names is first used.

For each module: the names that are both a function and a method, those that are functions alone, and those that
are methods or attributes alone. A test keeps these lists equal to what the modules export.
"""

NAMES: dict[str, tuple[str, str, str]] = {}
