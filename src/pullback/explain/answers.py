"""Answers that print well in a terminal and in a notebook."""

from __future__ import annotations

from typing import NamedTuple

from pullback.explain.text import markup, printable


class Table(NamedTuple):
    header: list[str]
    rows: list[list[str]]
    numeric: range  # the columns to align right

    def as_text(self) -> str:
        rows = [[printable(cell) for cell in row] for row in (self.header, *self.rows)]
        widths = [max(map(len, column)) for column in zip(*rows)]
        return "\n".join(
            "  " + "  ".join(
                cell.rjust(width) if column in self.numeric else cell.ljust(width)
                for column, (cell, width) in enumerate(zip(row, widths))
            ).rstrip()
            for row in rows
        )  # fmt: skip

    def as_html(self) -> str:
        def line(tag: str, row: list[str]) -> str:
            sides = ["right" if column in self.numeric else "left" for column in range(len(row))]
            cells = [f'<{tag} style="text-align:{side}">{markup(cell)}</{tag}>' for side, cell in zip(sides, row)]
            return f"<tr>{''.join(cells)}</tr>"

        return f"<table>{line('th', self.header)}{''.join(line('td', row) for row in self.rows)}</table>"


class Answer:
    def _parts(self) -> list[str | Table]:
        raise NotImplementedError

    def __repr__(self) -> str:
        parts = [part for part in self._parts() if isinstance(part, str) or part.rows]
        return "\n".join(printable(part) if isinstance(part, str) else part.as_text() for part in parts)

    def _repr_html_(self) -> str:
        parts = [part for part in self._parts() if isinstance(part, str) or part.rows]
        return "".join(f"<p>{markup(part)}</p>" if isinstance(part, str) else part.as_html() for part in parts)
