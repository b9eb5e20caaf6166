"""Line charts as inline SVG."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from html import escape

import numpy as np

Points = Sequence[tuple[float, float]]

_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 420, 200, 52, 16, 8, 24
_MOST_POINTS, _FEW_POINTS = 300, 30


def _ticks(low: float, high: float) -> list[float]:
    unit = 10 ** math.floor(math.log10((high - low) / 5))
    step = next(unit * factor for factor in (1, 2, 5, 10) if (high - low) / (unit * factor) <= 5)
    return [step * count for count in range(math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9) + 1)]


def chart(title: str, series: Mapping[str, Points], percent: bool = False) -> str:
    """Against the step. Long series are averaged down, and values far above the rest are cut off."""
    lines = {
        name: np.array([part.mean(0) for part in np.array_split(np.array(own, float), min(len(own), _MOST_POINTS))])
        for name, own in series.items()
        if own
    }
    if not lines:
        return ""
    values = np.concatenate([own[:, 1] for own in lines.values()])
    last = max(float(own[-1, 0]) for own in lines.values()) or 1.0
    low, usual = min(float(values.min()), 0.0), np.percentile(values, 95)
    ceiling = min(low + 2 * float(usual - low), 1.0 if percent else math.inf)
    high = max(min(float(values.max()), ceiling), *(float(own[-1, 1]) for own in lines.values()))
    high = high if high - low > 1e-30 else low + 1

    def x(step: float) -> float:
        return _LEFT + step / last * (_WIDTH - _LEFT - _RIGHT)

    def y(value: float) -> float:
        return _HEIGHT - _BOTTOM - (min(value, high) - low) / (high - low) * (_HEIGHT - _BOTTOM - _TOP)

    marks = [
        f'<path class="grid" d="M{_LEFT} {y(tick):.1f}H{_WIDTH - _RIGHT}"/><text x="{_LEFT - 6}" y="{y(tick) + 4:.1f}" '
        f'text-anchor="end">{f"{100 * tick:g}%" if percent else f"{tick:.4g}"}</text>'
        for tick in _ticks(low, high)
    ]
    steps = (tick for tick in _ticks(0, last) if tick % 1 == 0)
    marks += [f'<text x="{x(tick):.1f}" y="{_HEIGHT - 6}" text-anchor="middle">{tick:,.0f}</text>' for tick in steps]
    for number, own in enumerate(lines.values()):
        places = [(f"{x(step):.1f}", f"{y(value):.1f}") for step, value in own.tolist()]
        dots = (f'<circle cx="{a}" cy="{b}" r="2.5"/>' for a, b in places if len(places) <= _FEW_POINTS)
        marks.append(f'<g class="s{number}"><polyline points="{" ".join(map(",".join, places))}"/>{"".join(dots)}</g>')
    legend = "".join(f'<span class="s{number}">{escape(name)}</span>' for number, name in enumerate(lines) if name)
    return (
        f'<figure><figcaption>{escape(title)}{legend}</figcaption><svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" '
        f'aria-label="{escape(title)} by step">{"".join(marks)}</svg></figure>'
    )
