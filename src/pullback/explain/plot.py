"""Gradient norms over the steps, as SVG on a logarithmic axis."""

from __future__ import annotations

import math

from pullback.explain import names
from pullback.explain.text import markup

_COLOURS = ("#2563eb", "#ea580c", "#16a34a", "#9333ea", "#db2777", "#0891b2", "#a16207", "#64748b")
_LEFT, _RIGHT, _TOP, _BOTTOM = 56, 620, 12, 232

Series = dict[int, float]


def _series(points: dict[int, dict[str, float]]) -> dict[str, Series]:
    """A line for each layer. Too many are merged by their names without indices, and then the smallest are."""
    layers = list(dict.fromkeys(layer for each in points.values() for layer in each))
    line_of = {layer: layer if len(layers) <= len(_COLOURS) else names.without_indices(layer) for layer in layers}
    if len(set(line_of.values())) > len(_COLOURS):
        by_size = sorted(layers, key=lambda layer: -max(each.get(layer, 0) for each in points.values()))
        kept = list(dict.fromkeys(line_of[layer] for layer in by_size))[: len(_COLOURS) - 1]
        line_of = {layer: line if line in kept else "other layers" for layer, line in line_of.items()}
    series: dict[str, Series] = {}
    for step, norms in points.items():
        for layer, norm in norms.items():
            line = series.setdefault(line_of[layer], {})
            line[step] = math.hypot(line.get(step, 0), norm)
    return series


def norms_svg(points: dict[int, dict[str, float]]) -> str:
    series = _series(points)
    logs = [math.log10(norm) for line in series.values() for norm in line.values() if 0 < norm < math.inf]
    if not logs:
        return "<p>No step had a finite gradient other than zero.</p>"
    low, last = math.floor(min(logs)), max(2, *points)
    high = max(math.ceil(max(logs)), low + 1)

    def x(step: float) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * (step - 1) / (last - 1), 1)

    def y(log: float) -> float:
        return round(_BOTTOM - (_BOTTOM - _TOP) * (log - low) / (high - low), 1)

    parts = []
    for power in range(low, high + 1, math.ceil((high - low) / 6)):
        parts.append(f'<path d="M{_LEFT} {y(power)}H{_RIGHT}" stroke="#e2e8f0"/>')
        parts.append(f'<text x="{_LEFT - 6}" y="{y(power) + 4}" text-anchor="end">1e{power}</text>')
    for step in sorted({1 + round((last - 1) * part / 4) for part in range(5)}):
        parts.append(f'<text x="{x(step)}" y="{_BOTTOM + 16}" text-anchor="middle">{step:,}</text>')
    parts.append(f'<text x="{(_LEFT + _RIGHT) / 2}" y="{_BOTTOM + 32}" text-anchor="middle">step</text>')
    for index, ((name, line), colour) in enumerate(zip(series.items(), _COLOURS)):
        shown = [f"{x(step)},{y(math.log10(norm))}" for step, norm in line.items() if 0 < norm < math.inf]
        path = " ".join(shown * 2 if len(shown) == 1 else shown)
        parts.append(
            f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="2" stroke-linecap="round"/>'
        )
        label = markup(name[-34:]) + ("" if shown else " (zero)")
        parts.append(f'<text x="{_RIGHT + 16}" y="{_TOP + 10 + 18 * index}" fill="{colour}">{label}</text>')
    spoiled = [step for step, norms in points.items() if not all(map(math.isfinite, norms.values()))]
    if spoiled:
        parts.append(f'<path d="M{x(spoiled[0])} {_TOP}V{_BOTTOM}" stroke="#dc2626" stroke-dasharray="4"/>')
        parts.append(f'<text x="{x(spoiled[0]) + 4}" y="{_BOTTOM - 6}" fill="#dc2626">not finite</text>')
    return f'<svg viewBox="0 0 860 272" role="img" aria-label="gradient norms" font-size="12">{"".join(parts)}</svg>'
