"""The checker of a run of several machines. It reads files, and none of the product's code.

Each function takes `rooms`, which has each machine's files of one room, in order. A text starts
with its machine's label.
"""

from collections import Counter
from itertools import pairwise


def judge(acknowledged, rooms):
    """Count the faults, which must all be 0."""
    faults = Counter(dict.fromkeys(("unstored", "lost", "repeated", "reordered", "foreign"), 0))
    order, parents = {}, {}
    for machine, files in rooms.items():
        texts = {file["seq"]: file["text"] for file in files}
        for file in files:
            if file["text"].startswith(f"{machine}/"):
                order[file["text"]] = file["seq"]
                parents[file["text"]] = texts.get(file["reply_to"])
    faults["unstored"] = len(acknowledged - order.keys())
    for files in rooms.values():
        texts = {file["seq"]: file["text"] for file in files}
        distinct = dict.fromkeys(texts.values())
        faults["lost"] += len(order.keys() - distinct)
        faults["foreign"] += len(distinct - order.keys())
        faults["repeated"] += len(files) - len(distinct)
        for origin in rooms:
            positions = [order[t] for t in distinct if t in order and t.startswith(f"{origin}/")]
            faults["reordered"] += sum(first > second for first, second in pairwise(positions))
        faults["wrong parent"] += sum(
            texts.get(file["reply_to"]) != parents.get(file["text"])
            for file in files
            if file["reply_to"]
        )
    return faults


def longest_gap(rooms):
    """Return the most seconds that a message took from its own machine's files to another's."""
    first, last = {}, {}
    for files in rooms.values():
        for file in files:
            text, at = file["text"], file["at"]
            first[text], last[text] = min(at, first.get(text, at)), max(at, last.get(text, at))
    return max((last[text] - first[text] for text in first), default=0) / 10**6


def everyone_is_heard(rooms):
    """Say whether each machine has a message of its own among these files that all others have."""
    shared = set.intersection(*({file["text"] for file in files} for files in rooms.values()))
    return all(any(text.startswith(f"{origin}/") for text in shared) for origin in rooms)
