"""Lays out who held which task when, as bars on a common axis."""

from collections.abc import Iterable

from attrs import frozen

from agent_rooms.common.times import MINUTE
from agent_rooms.messages.names import ALL
from agent_rooms.tasks.task_tree import Node

# A percentage of the axis, so that a short task can still be seen.
_MIN_WIDTH = 1.0


@frozen
class Bar:
    node: Node
    since: int
    until: int
    # Percentages of the axis.
    left: float
    width: float
    # An agent's bars are in several lanes if it held several tasks at once.
    lane: int


@frozen
class Timeline:
    start: int
    bars: dict[str, list[Bar]]


def lay_out(nodes: Iterable[Node], earliest: int, now: int) -> Timeline:
    stretches = [
        (max(earliest, min(held.since, now)), min(held.until, now), held.name, node)
        for node in nodes
        for held in node.holdings
        if held.name != ALL and held.until > earliest
    ]
    stretches.sort(key=lambda stretch: stretch[:2])
    start = min([now - MINUTE, *(since for since, *_ in stretches)])
    bars: dict[str, list[Bar]] = {}
    for since, until, name, node in stretches:
        own = bars.setdefault(name, [])
        busy = {bar.lane for bar in own if bar.until > since}
        lane = min(set(range(len(busy) + 1)) - busy)
        width = max(_MIN_WIDTH, 100 * (until - since) / (now - start))
        left = min(100 - width, 100 * (since - start) / (now - start))
        own.append(Bar(node, since, until, round(left, 1), round(width, 1), lane))
    return Timeline(start, dict(sorted(bars.items())))
