"""What every detector has."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable

from pullback.explain.findings import Finding
from pullback.explain.record import Listener, Record


class Detector(Listener):
    def __init__(self, record: Record) -> None:
        super().__init__(record)
        self._found: dict[Hashable, tuple[Finding, object]] = {}

    def report(self, key: Hashable, occasion: object, describe: Callable[[], Finding]) -> None:
        """Describe each `key` once, and count the occasions on which it comes up."""
        finding, last = self._found.get(key) or (describe(), occasion)
        finding.count += last is not occasion
        self._found[key] = finding, occasion

    def close(self) -> None:
        """The watch has ended."""

    def findings(self) -> Iterable[Finding]:
        """What is known so far. It may be asked at any time, and more than once."""
        return [finding for finding, _ in self._found.values()]
