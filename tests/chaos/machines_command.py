"""Linked machines under load and seeded faults: on one NATS server, then on a cluster of three."""

import argparse
import tempfile
from contextlib import nullcontext
from pathlib import Path
from time import perf_counter

import trio

from tests.chaos.machines import SABOTAGE, OnCluster, OnOneServer
from tests.support.network import NATS_SERVER, NO_SERVER
from tests.support.supervising import scratch_folder

RUNS = {"server": OnOneServer, "cluster": OnCluster}
# Each whole-number option, with its default and its meaning.
NUMBERS = {
    "seed": (1, "fixes the order of the faults"),
    "agents": (2, "on each machine"),
    "messages": (10_000, "the least that a run sends"),
    "bridges": (40, "kills of a bridge"),
    "hubs": (10, "kills of a hub"),
    "streams": (3, "deletions of the stream"),
    "servers": (8, "one server: kills of it"),
    "cuts": (3, "one server: cuts of a machine's cable"),
    "removals": (3, "one server: prune, clear_room and archive in turn, while a cable is cut"),
    "nodes": (6, "cluster: kills of a node, the stream's leader and a follower in turn"),
    "replicas": (3, "cluster: what `connect` is given; with 1 the run should fail"),
    "patience": (30, "seconds without progress after which the run fails"),
}


def parse(machines, argv):
    parser = argparse.ArgumentParser(prog="scripts/chaos --machines N", description=__doc__)
    parser.add_argument("--only", choices=RUNS, help="default: both in turn")
    for name, (default, what) in NUMBERS.items():
        parser.add_argument(f"--{name}", type=int, default=default, help=f"{what} ({default})")
    parser.add_argument("--pause", type=float, default=0.05, help="mean seconds between sends")
    parser.add_argument("--without", choices=SABOTAGE, help="take a rule out; the run should fail")
    parser.add_argument("--keep", action="store_true", help="keep the folders and logs")
    options = parser.parse_args(argv)
    if machines < 2 or options.agents < 1:
        parser.error("it takes 2 machines or more, and 1 agent or more on each")
    if not NATS_SERVER:
        parser.error(NO_SERVER)
    return options


def run(name, machines, options):
    """Do one run, print its counts, and return whether it found a fault."""
    if options.keep:
        folder = nullcontext(tempfile.mkdtemp(prefix="ar-chaos-"))
    else:
        # A bridge outlives its session by a moment, and may still write.
        folder = scratch_folder(prefix="ar-chaos-", ignore_cleanup_errors=True)
    with folder as home:
        print(f"{name}, kept in {home}:" if options.keep else f"{name}:", flush=True)
        done, faults = trio.run(RUNS[name](Path(home), machines, options).run)
    for counts in (done, faults):
        print(", ".join(f"{what}: {number:,}" for what, number in sorted(counts.items())))
    return any(faults.values())


def main(machines, argv):
    options = parse(machines, argv)
    start, failed = perf_counter(), False
    for name in [options.only] if options.only else RUNS:
        failed |= run(name, machines, options)
    print(f"{'FAILED' if failed else 'passed'} in {perf_counter() - start:.0f} s")
    return int(failed)
