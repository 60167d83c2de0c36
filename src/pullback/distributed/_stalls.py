"""Finding out that a wait can never end.

Each rank counts what it has posted, for each group and for each partner of a send or a receive. A rank that has
waited a while, or that exits, tells the others its counts and what it needs. A wait is hopeless if it needs more from
a rank that has exited, or if such needs lead in a circle back to it.

A report may be out of date, but not one in such a circle: the last rank in it needs something that this one has not
posted, so it still waits and has posted nothing since. The same then holds for the rank before it, and so on.
"""

from __future__ import annotations

import threading
import weakref
from collections import Counter
from collections.abc import Hashable
from typing import Any, NamedTuple

from pullback.distributed import _mpi

REPORT_TAG = 0


class Need(NamedTuple):
    """Each of `ranks` must post `number` times under `key`. Without a key, any one of them may end the wait."""

    key: Hashable | None
    number: int
    ranks: tuple[int, ...]


class Report(NamedTuple):
    posted: dict[Hashable, int]
    need: Need | None
    doing: str
    has_exited: bool = False


class Watchman:
    def __init__(self, communicator: Any) -> None:
        self.communicator, self.rank = communicator, communicator.Get_rank()
        self.others = [rank for rank in range(communicator.Get_size()) if rank != self.rank]
        self.posted: Counter[Hashable] = Counter()
        self.reports: dict[int, Report] = {}
        self.sending: list[Any] = []
        self._has_told_need = False
        self.threads: weakref.WeakSet[threading.Thread] = weakref.WeakSet()

    def count(self, key: Hashable) -> int:
        self.threads.add(threading.current_thread())
        self.posted[key] += 1
        return self.posted[key]

    def _has_one_thread(self) -> bool:
        """If not, a rank that waits may yet post something."""
        return not any(thread.is_alive() and thread is not threading.current_thread() for thread in self.threads)

    def tell(self, need: Need | None, doing: str, has_exited: bool = False) -> None:
        if has_exited or self._has_one_thread():
            self._has_told_need = need is not None
            report = Report(dict(self.posted), need, doing, has_exited)
            self.sending += [self.communicator.isend(report, rank, REPORT_TAG) for rank in self.others]

    def take_back(self) -> None:
        """A wait may also end with its need unmet: by a timeout, or as an offer that is withdrawn."""
        if self._has_told_need:
            self.tell(None, "")

    def listen(self) -> None:
        self.sending = [request for request in self.sending if not request.Test()]
        status = _mpi.library().Status()
        while (message := self.communicator.improbe(tag=REPORT_TAG, status=status)) is not None:
            self.reports[status.Get_source()] = message.recv()

    def have_exited(self, ranks: Any) -> bool:
        return all(rank in self.reports and self.reports[rank].has_exited for rank in ranks)

    def _awaited(self, need: Need | None) -> list[int]:
        """The ranks that are known to be behind."""
        if need is None or need.key is None:
            return []
        posted = {rank: report.posted for rank, report in self.reports.items()} | {self.rank: self.posted}
        return [rank for rank in need.ranks if rank in posted and posted[rank].get(need.key, 0) < need.number]

    def first_lost(self, need: Need | None) -> int | None:
        """A rank that has exited without posting what is needed."""
        exited = [rank for rank, report in self.reports.items() if report.has_exited]
        return next((rank for rank in self._awaited(need) if rank in exited), None) if exited else None

    def _circle(self, need: Need) -> list[int] | None:
        paths = [[rank] for rank in self._awaited(need)]
        seen = set()
        for path in paths:
            if path[-1] == self.rank:
                return path[:-1]
            if path[-1] not in seen:
                seen.add(path[-1])
                paths += [[*path, rank] for rank in self._awaited(self.reports[path[-1]].need)]
        return None

    def why_hopeless(self, need: Need, doing: str) -> str | None:
        if need.key is None and self.have_exited(need.ranks):
            return f"Every other rank has exited, but rank {self.rank} still waits for one.{doing}"
        if (rank := self.first_lost(need)) is not None:
            return f"Rank {rank} has exited, but rank {self.rank} still waits for it.{doing}"
        if self._has_one_thread() and (circle := self._circle(need)) is not None:
            return "Ranks are waiting for each other." + doing + "".join(self.reports[rank].doing for rank in circle)
        return None
