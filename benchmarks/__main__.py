"""Measure the server against baselines taken in the same run. Linux only."""

import argparse
import re
import sys
from html import escape
from importlib import import_module
from pathlib import Path

import trio

from benchmarks import (
    aged,
    counting,
    crowds,
    page,
    releases,
    sending,
    starting,
    storage,
    teamwork,
    turns,
    year,
)
from benchmarks.measures import Row
from tests.support.network import NATS_SERVER
from tests.support.supervising import scratch_folder


async def linked(home, rounds):
    """Measure the link between machines. This needs `nats-server` and the extra `nats`."""
    if not NATS_SERVER:
        print("linked: skipped, since nats-server is not on PATH", file=sys.stderr)
        return []
    rows = []
    measures = import_module("benchmarks.linked").measures
    await measures(lambda *fields, **named: rows.append(Row(*fields, **named)))
    return rows


# These take turns with the commit that `--against` names.
COMPARED = (storage.tmpfs, storage.disk, storage.throughput)
MEASURES = {
    measure.__name__: measure
    for measure in (
        *(starting.start, starting.first_call),
        *COMPARED,
        *(sending.session, sending.failover, sending.fan_out),
        *(aged.growth, aged.unread, aged.roster, year.year, page.page),
        *(crowds.crowd, crowds.history),
        *(turns.hook, counting.transcript, turns.wakes, teamwork.teamwork, linked),
    )
}
# A line of the table that has a target: its measure, its ratio, and the target.
TARGETED = re.compile(r"^\| ([^|]+) \|.*\| ([\d.]+) \| ([\d.]+)( \(missed\))? \|$", re.MULTILINE)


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


def plot(table):
    """Draw each ratio as a share of its target, and return the SVG."""
    rows = TARGETED.findall(table)
    left, scale, height = 420, 300, 24 * len(rows) + 50
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="910" height="{height}" '
        'font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="{left + scale}" y="20" text-anchor="middle">target (shorter is better)</text>',
        f'<path d="M{left + scale} 28V{height - 10}" stroke="#888" stroke-dasharray="4"/>',
    ]
    for index, (measure, ratio, target, missed) in enumerate(rows):
        y = 34 + 24 * index
        width = round(scale * min(1.3, float(ratio) / float(target)))
        colour = "#c0392b" if missed else "#2a7f62"
        name = escape(measure.replace("`", ""))
        parts += [
            f'<text x="{left - 8}" y="{y + 13}" text-anchor="end">{name}</text>',
            f'<rect x="{left}" y="{y}" width="{width}" height="17" fill="{colour}"/>',
            f'<text x="{left + max(width, scale) + 8}" y="{y + 13}">{ratio} of {target}</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])


def run(names, rounds, against):
    """Run the named measures, print the table as it grows, and return it."""
    lines = ["| Measure | agent-rooms | Baseline | Ratio | Target |", "|---|--:|--:|--:|--:|"]
    print(*lines, sep="\n")
    for name in names:
        with scratch_folder(prefix="agent-rooms-bench-") as home:
            more = [against] if MEASURES[name] in COMPARED else []
            for row in trio.run(MEASURES[name], Path(home), rounds, *more):
                lines.append(table_line(row))
                print(lines[-1], flush=True)
    return "\n".join(lines)


def main():
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("--only", action="append", choices=MEASURES, help="may be repeated")
    parser.add_argument("--rounds", type=int, default=100, help="scales all sample counts")
    parser.add_argument(
        "--against",
        default="0.3.0",
        metavar="COMMIT",
        help="the baseline of tmpfs, disk and throughput: a commit or a release (default: 0.3.0)",
    )
    parser.add_argument("--plot", type=Path, metavar="FILE", help="write an SVG plot")
    parser.add_argument("--table", type=Path, metavar="FILE", help="plot an earlier run's table")
    options = parser.parse_args()
    if options.table and not options.plot:
        parser.error("--table needs --plot")
    names = options.only or MEASURES
    if options.table:
        table = options.table.read_text()
    else:
        if any(MEASURES[name] in COMPARED for name in names):
            releases.python_of(options.against)
        table = run(names, options.rounds, options.against)
    if options.plot:
        options.plot.write_text(plot(table))


if __name__ == "__main__":
    main()
