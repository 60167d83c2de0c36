"""The HTML report. It has no scripts and loads nothing."""

from __future__ import annotations

import linecache
from collections.abc import Sequence

from pullback.explain import plot
from pullback.explain.findings import Finding
from pullback.explain.history import History
from pullback.explain.places import Place
from pullback.explain.text import markup

_STYLE = """
.pullback { font: 15px/1.5 system-ui, sans-serif; color: #0f172a; background: white; max-width: 900px; margin: auto;
  padding: 8px 16px; overflow-wrap: anywhere }
.pullback h1 { font-size: 22px; margin-bottom: 0 }
.pullback h2 { font-size: 18px; margin-top: 32px }
.pullback h3 { font-size: 15px; margin: 8px 0 }
.pullback p { margin: 8px 0 }
.pullback section { border-left: 4px solid #2563eb; padding: 1px 16px; margin: 20px 0 }
.pullback section.problem { border-color: #dc2626 }
.pullback figure { margin: 10px 0; overflow-x: auto }
.pullback figcaption { font-size: 13px; color: #475569 }
.pullback pre { font: 13px/1.45 ui-monospace, monospace; background: #f1f5f9; margin: 2px 0; padding: 6px 10px;
  overflow-x: auto }
.pullback mark { background: #fde68a }
.pullback svg { max-width: 100%; height: auto }
"""
_MOST_PLOTS = 8
_CONTEXT = 2  # lines on each side


def _excerpt(place: Place) -> str:
    lines = []
    for number in range(max(1, place.line - _CONTEXT), place.line + _CONTEXT + 1):
        if source := linecache.getline(place.file, number):
            line = f"{number:4}  {markup(source.rstrip().expandtabs(4))}"
            lines.append(f"<mark>{line}</mark>" if number == place.line else line)
    code = "<pre>" + "\n".join(lines) + "</pre>" if lines else ""
    return f"<figure><figcaption>{markup(f'{place}: {place.label}')}</figcaption>{code}</figure>"


def _section(finding: Finding) -> str:
    return (
        f'<section class="{finding.severity}"><h3>{markup(finding.heading)}</h3><p>{markup(finding.summary)}</p>'
        + "".join(map(_excerpt, finding.places))
        + f"<p>{markup(finding.effect)}</p><p><b>Fix:</b> {markup(finding.fix)}</p></section>"
    )


def inline(summary: str, findings: Sequence[Finding], before: str = "", after: str = "") -> str:
    sections = "\n".join(map(_section, findings))
    return f'<style>{_STYLE}</style><div class="pullback">{before}<p>{markup(summary)}</p>\n{sections}\n{after}</div>'


def report(title: str, summary: str, findings: Sequence[Finding], history: History) -> str:
    def figure(caption: str, place: Place, body: str) -> str:
        return f"<figure><figcaption>{markup(f'{caption} {place}: {place.source}')}</figcaption>{body}</figure>"

    what, series = ("Each step at", history.by_step) if history.by_step else ("Each pass from", history.by_pass)
    plots = [figure(what, place, plot.norms_svg(norms.points)) for place, norms in list(series.items())[:_MOST_PLOTS]]
    pictures = [
        figure("The first pass from", place, each._repr_html_() if each else "<p>This graph is too large to draw.</p>")
        for place, each in history.pictures.items()
    ]
    after = "\n".join(["<h2>Gradient norms</h2>", *(plots or ["<p>No gradient was accumulated.</p>"])])
    after += "\n".join(["<h2>Graphs</h2>", *(pictures or ["<p>The program made no backward pass.</p>"])])
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"""
        f"<title>{markup(title)}</title></head>\n"
        f"<body>{inline(summary, findings, f'<h1>{markup(title)}</h1>', after)}</body></html>\n"
    )
