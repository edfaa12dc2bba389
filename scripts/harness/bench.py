"""Measure the server against baselines taken in the same run. Linux only."""

import argparse
import tempfile
from html import escape
from pathlib import Path

import trio

from scripts.harness.measures import MEASURES


def figure(value, unit):
    return f"{value:,.{0 if value >= 100 or not unit else 1 if value >= 10 else 2}f} {unit}".strip()


def table_line(row):
    cells = [row.measure, figure(row.ours, row.unit), "", "", ""]
    if row.baseline:
        ratio = row.ours / row.baseline
        cells[2:4] = f"{figure(row.baseline, row.unit)} ({row.against})", f"{ratio:.2f}"
        if row.target:
            cells[4] = f"{row.target:g}" + (" (missed)" if ratio > row.target else "")
    return f"| {' | '.join(cells)} |"


def plot(rows):
    """Each ratio as a share of its target, in SVG."""
    rows = [row for row in rows if row.target]
    left, scale, height = 270, 300, 24 * len(rows) + 50
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="760" height="{height}" '
        'font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="{left + scale}" y="20" text-anchor="middle">target (shorter is better)</text>',
        f'<path d="M{left + scale} 28V{height - 10}" stroke="#888" stroke-dasharray="4"/>',
    ]
    for index, row in enumerate(rows):
        ratio, y = row.ours / row.baseline, 34 + 24 * index
        width = round(scale * min(1.3, ratio / row.target))
        colour = "#2a7f62" if ratio <= row.target else "#c0392b"
        name = escape(row.measure.replace("`", ""))
        parts += [
            f'<text x="{left - 8}" y="{y + 13}" text-anchor="end">{name}</text>',
            f'<rect x="{left}" y="{y}" width="{width}" height="17" fill="{colour}"/>',
            f'<text x="{left + max(width, scale) + 8}" y="{y + 13}">'
            f"{ratio:.2f} of {row.target:g}</text>",
        ]
    return "\n".join([*parts, "</svg>\n"])


def main():
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("--only", action="append", choices=MEASURES, help="may be repeated")
    parser.add_argument("--rounds", type=int, default=100, help="scales all sample counts")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="write an SVG plot")
    options = parser.parse_args()
    print("| Measure | agent-rooms | Baseline | Ratio | Target |\n|---|--:|--:|--:|--:|")
    rows = []
    for name in options.only or MEASURES:
        with tempfile.TemporaryDirectory(prefix="agent-rooms-bench-") as home:
            measured = trio.run(MEASURES[name], Path(home), options.rounds)
        print(*map(table_line, measured), sep="\n", flush=True)
        rows += measured
    if options.plot:
        options.plot.write_text(plot(rows))


if __name__ == "__main__":
    main()
