"""Draws the SVG files of the docs: panels of curves, side by side, or groups of bars."""

import itertools
import math
import statistics

Curve = list[tuple[float, float]]

COLOURS = ["#222222", "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"]
BAR_COLOURS = [
    "#cccccc",
    "#888888",
    "#56b4e9",
    "#0072b2",
    "#009e73",
    "#e69f00",
    "#cc79a7",
    "#d55e00",
]
WIDTH, HEIGHT = 460, 320
LEFT, RIGHT, TOP, BOTTOM = 45, 440, 35, 275
MOST_POINTS = 100


def thinned(curve: Curve) -> Curve:
    """Finite points, averaged in groups so that one curve's noise does not hide the others."""
    points = [point for point in curve if math.isfinite(point[1])]
    size = max(1, math.ceil(len(points) / MOST_POINTS))
    groups = (points[first : first + size] for first in range(0, len(points), size))
    return [(group[-1][0], statistics.fmean(y for _, y in group)) for group in groups]


def ticks(low: float, high: float) -> list[float]:
    """Round numbers that enclose the range."""
    rough = (high - low or 1) / 7
    unit = 10.0 ** math.floor(math.log10(rough))
    step = min(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough)
    first = math.floor(low / step)
    return [i * step for i in range(first, max(first + 1, math.ceil(high / step)) + 1)]


def text(x: float, y: float, words: str, anchor: str = "middle", colour: str = "#222") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" fill="{colour}">{words}</text>'


def panel(title: str, curves: dict[str, Curve]) -> list[str]:
    curves = {name: thinned(curve) for name, curve in curves.items()}
    steps, values = zip(*([p for curve in curves.values() for p in curve] or [(1, 0)]), strict=True)
    xs, ys = ticks(0, max(steps)), ticks(min(values), max(values))

    def across(step: float) -> float:
        return LEFT + (RIGHT - LEFT) * step / xs[-1]

    def down(value: float) -> float:
        return BOTTOM - (BOTTOM - TOP) * (value - ys[0]) / (ys[-1] - ys[0])

    parts = [text(LEFT, TOP - 15, title, "start"), text((LEFT + RIGHT) / 2, BOTTOM + 36, "step")]
    parts += [text(across(x), BOTTOM + 18, f"{x:g}") for x in xs]
    for y in ys:
        parts.append(f'<path d="M{LEFT} {down(y):.1f}H{RIGHT}" stroke="#ddd"/>')
        parts.append(text(LEFT - 6, down(y) + 4, f"{y:g}", "end"))
    for index, (name, curve) in enumerate(curves.items()):
        colour = COLOURS[index % len(COLOURS)]
        points = " ".join(f"{across(x):.1f},{down(y):.1f}" for x, y in curve)
        parts.append(f'<polyline points="{points}" fill="none" stroke="{colour}"/>')
        label = f"{name} {curve[-1][1]:.3f}" if curve else name
        parts.append(text(RIGHT, TOP + 16 * (index + 1), label, "end", colour))
    return parts


def document(width: int, height: int, parts: list[str]) -> str:
    size = f'width="{width}" height="{height}"'
    opening = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">',
        f'<rect {size} fill="white"/>',
    ]
    return "\n".join([*opening, *parts, "</svg>\n"])


def draw_curves(panels: dict[str, dict[str, Curve]]) -> str:
    parts = []
    for index, (title, curves) in enumerate(panels.items()):
        parts += [f'<g transform="translate({WIDTH * index} 0)">', *panel(title, curves), "</g>"]
    return document(WIDTH * len(panels), HEIGHT, parts)


def bar_panel(title: str, groups: dict[str, dict[str, float]]) -> tuple[int, int, list[str]]:
    """Returns its width, height and parts.

    A key on the right names the bars. A group that lacks one has a gap in its place.
    """
    fullest_first = sorted(groups.values(), key=len, reverse=True)
    names = list(dict.fromkeys(name for bars in fullest_first for name in bars))
    pitch, floor, tallest = 44, 165, 115
    key_width = 38 + 7 * max(map(len, names))
    group_width = pitch * (len(names) + 1)
    unit = tallest / max(value for bars in groups.values() for value in bars.values())
    colours = dict(zip(names, itertools.cycle(BAR_COLOURS), strict=False))

    def box(x: float, y: float, width: float, height: float, name: str) -> str:
        place = f'x="{x:.0f}" y="{y:.1f}" width="{width:.0f}" height="{height:.1f}"'
        return f'<rect {place} fill="{colours[name]}"/>'

    parts = [text(pitch / 2, 20, title, "start")]
    for index, (group, bars) in enumerate(groups.items()):
        left = pitch / 2 + group_width * index
        parts.append(text(left + pitch * len(names) / 2, floor + 18, group))
        for name, value in bars.items():
            x, top = left + pitch * names.index(name), floor - unit * value
            parts.append(box(x + 2, top, pitch - 4, floor - top, name))
            parts.append(text(x + pitch / 2, top - 5, f"{value:.2f}"))
    key = group_width * len(groups)
    for position, name in enumerate(names):
        y = floor - tallest + 22 * position
        parts += [box(key, y, 12, 12, name), text(key + 18, y + 11, name, "start")]
    return key + key_width, max(floor + 30, y + 22), parts


def draw_bars(panels: dict[str, dict[str, dict[str, float]]]) -> str:
    """The panels lie one above the other."""
    widest, top, parts = 0, 0, []
    for title, groups in panels.items():
        width, height, own = bar_panel(title, groups)
        parts += [f'<g transform="translate(0 {top})">', *own, "</g>"]
        widest, top = max(widest, width), top + height
    return document(widest, top, parts)
