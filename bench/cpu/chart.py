#!/usr/bin/env python3
"""Draws the ratios that `compare.py --json` wrote as an SVG bar chart."""

import argparse
import json
import math
from html import escape
from pathlib import Path

WIDTH = 640
LEFT, RIGHT, TOP, BOTTOM = 170, 50, 60, 30
BAR, GAP = 11, 8
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7")
PEER_NAMES = {
    "faster peer": "the faster of ONNX Runtime and OpenVINO",
    "onnxruntime": "ONNX Runtime",
    "ncnn": "ncnn",
}

# By model, then by number of threads.
Ratios = dict[str, dict[int, float]]


def text(x: float, y: float, words: str, anchor: str = "start", size: int = 12) -> str:
    place = f'x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}"'
    return f'<text {place} font-size="{size}">{escape(words)}</text>'


def box(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height}" fill="{colour}"/>'


def draw(ratios: Ratios, title: str) -> str:
    threads = sorted({count for bars in ratios.values() for count in bars})
    colours = {count: COLOURS[index % len(COLOURS)] for index, count in enumerate(threads)}
    pitch = BAR * len(threads) + GAP
    bottom = TOP + pitch * len(ratios)
    largest = max(1, *(value for bars in ratios.values() for value in bars.values()))
    step = 0.5 * math.ceil(largest / 4)
    ticks = [step * index for index in range(math.ceil(largest / step) + 1)]
    scale = (WIDTH - LEFT - RIGHT) / ticks[-1]

    # An opaque background keeps it legible on a dark page.
    parts = [box(0, 0, WIDTH, bottom + BOTTOM, "white"), text(WIDTH / 2, 22, title, "middle", 14)]
    for index, count in enumerate(threads):
        left = LEFT + 100 * index
        label = f"{count} thread" + "s" * (count > 1)
        parts += [box(left, 36, BAR, BAR, colours[count]), text(left + BAR + 5, 46, label)]
    for tick in ticks:
        x = LEFT + tick * scale
        parts += [box(x, TOP, 1, bottom - TOP, "#ddd"), text(x, bottom + 16, f"{tick:g}", "middle")]
    parts.append(box(LEFT + scale, TOP, 1, bottom - TOP, "#555"))
    for row, (model, bars) in enumerate(ratios.items()):
        top = TOP + row * pitch
        parts.append(text(LEFT - 8, top + pitch / 2 + 4, model, "end"))
        for count, value in bars.items():
            y = top + GAP / 2 + BAR * threads.index(count)
            parts.append(box(LEFT, y, value * scale, BAR - 1, colours[count]))
            # Past the line at 1, so that the line never crosses a figure.
            parts.append(text(LEFT + max(value, 1) * scale + 4, y + 9, f"{value:.2f}", size=10))
    size = f'width="{WIDTH}" height="{bottom + BOTTOM}" viewBox="0 0 {WIDTH} {bottom + BOTTOM}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif">'
    return "\n".join([opening, f"<title>{escape(title)}</title>", *parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, metavar="RESULTS.json")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="CHART.svg")
    parser.add_argument(
        "--against", choices=PEER_NAMES, default="faster peer", help="default: %(default)s"
    )
    args = parser.parse_args()
    ratios: Ratios = {}
    try:
        for row in json.loads(args.results.read_text())["rows"]:
            if args.against in row["ratios"]:
                ratios.setdefault(row["model"], {})[row["threads"]] = row["ratios"][args.against]
    except (OSError, ValueError, KeyError, TypeError) as error:
        parser.error(f"cannot read {args.results} as the results of compare.py: {error}")
    if not ratios:
        parser.error(f"{args.results} has no ratio against {args.against}")
    args.output.write_text(draw(ratios, f"npurt's speed over {PEER_NAMES[args.against]}"))


if __name__ == "__main__":
    main()
