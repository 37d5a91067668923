"""Draw speed-ups as an SVG bar chart with a logarithmic axis."""

import math
from collections.abc import Mapping
from html import escape

WIDTH, LEFT, RIGHT, TOP, ROW = 760, 250, 710, 50, 18
WIN, LOSS = "#2a7ab0", "#c8553d"


def bar_chart(title: str, ratios: Mapping[str, float]) -> str:
    """Bars grow from 1: to the right for a gain, to the left for a loss."""
    low = min(math.floor(math.log2(min(ratios.values()))), 0)
    high = max(math.ceil(math.log2(max(ratios.values()))), 1)
    bottom = TOP + ROW * len(ratios)

    def x_of(ratio: float) -> int:
        return round(LEFT + (RIGHT - LEFT) * (math.log2(ratio) - low) / (high - low))

    def text(x: int, y: int, anchor: str, words: str) -> str:
        return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{escape(words)}</text>'

    parts = [
        '<rect width="100%" height="100%" fill="white"/>',
        text(WIDTH // 2, 18, "middle", title),
    ]
    for tick in (2.0**power for power in range(low, high + 1)):
        color = "black" if tick == 1 else "#ddd"
        parts.append(f'<path d="M{x_of(tick)} {TOP - 4}V{bottom}" stroke="{color}"/>')
        parts.append(text(x_of(tick), TOP - 10, "middle", f"{tick:g}"))
    for row, (name, ratio) in enumerate(sorted(ratios.items(), key=lambda item: -item[1])):
        y, (start, end) = TOP + ROW * row, sorted([x_of(1), x_of(ratio)])
        color = WIN if ratio >= 1 else LOSS
        parts.append(f'<path d="M{start} {y + 8}H{end}" stroke="{color}" stroke-width="12"/>')
        parts += (
            text(LEFT - 10, y + 12, "end", name),
            text(end + 5, y + 12, "start", f"{ratio:.2f}"),
        )
    size = f'viewBox="0 0 {WIDTH} {bottom + 10}" width="{WIDTH}"'
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    )
    return "\n".join([head, *parts, "</svg>\n"])
