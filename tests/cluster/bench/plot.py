"""Draws each time to a result as a dot on a logarithmic axis, in SVG."""

import math
from html import escape

from cluster.api import Json

SUFFIX = ", to the result, ms"
WIDTH, LABELS, RIGHT_MARGIN, TOP, ROW = 820, 290, 80, 64, 24
OURS, OTHERS = "#0b62c4", "#6e7781"
_REFERENCES = ("QEMU", "runc", "runsc", "floor")


def svg(figures: Json) -> str:
    rows = sorted(
        ((name.removesuffix(SUFFIX), s) for name, s in figures["series"].items() if SUFFIX in name),
        key=lambda row: row[1]["p50"],
    )
    low = math.floor(math.log10(min(series["p50"] for _, series in rows)))
    high = math.floor(math.log10(max(series["p95"] for _, series in rows))) + 1
    bottom = TOP + ROW * len(rows)

    def x(millis: float) -> int:
        share = (math.log10(millis) - low) / (high - low)
        return round(LABELS + share * (WIDTH - LABELS - RIGHT_MARGIN))

    host = "an emulated host" if figures["emulatedHost"] else figures["cpu"]
    caption = f"Dot: median. Line: to p95. {figures['rounds']} rounds on {host}. Logarithmic scale."
    shapes = [
        '<rect width="100%" height="100%" fill="white"/>',
        _text(16, 26, "Time to a result", 'font-size="16" font-weight="bold"'),
        _text(16, 46, caption, f'fill="{OTHERS}"'),
    ]
    for tick in (10.0**power for power in range(low, high + 1)):
        shapes.append(f'<path d="M{x(tick)} {TOP}V{bottom}" stroke="#d8dee4"/>')
        shapes.append(_text(x(tick), bottom + 18, _time(tick), 'text-anchor="middle"'))
    for number, (name, series) in enumerate(rows):
        y, median, tail = TOP + ROW * number + ROW // 2, x(series["p50"]), x(series["p95"])
        colour = OTHERS if any(word in name for word in _REFERENCES) else OURS
        shapes += [
            _text(LABELS - 14, y + 4, name, 'text-anchor="end"'),
            f'<path d="M{median} {y}H{tail}" stroke="{colour}" stroke-width="2"/>',
            f'<circle cx="{median}" cy="{y}" r="5" fill="{colour}"/>',
            _text(tail + 10, y + 4, _time(series["p50"]), f'fill="{colour}"'),
        ]
    root = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom + 32}"'
        ' font-family="sans-serif" font-size="13" fill="#1f2328">'
    )
    return "\n".join([root, *shapes, "</svg>\n"])


def _text(x: int, y: int, text: str, attributes: str) -> str:
    return f'<text x="{x}" y="{y}" {attributes}>{escape(text)}</text>'


def _time(millis: float) -> str:
    return f"{millis:.3g} ms" if millis < 999.5 else f"{millis / 1000:.3g} s"
