"""A cluster of three real NATS servers on 127.0.0.1, whose nodes can be killed and started again.

    async with open_cluster(folder) as cluster:
        ...  # Connect to `cluster.urls`, and make the stream.
        node = await cluster.leader()
        await node.kill()
        ...
        await cluster.restart(node)

The cluster's state is read from each node's monitoring port, which answers even in an election.
"""

import json
import socket
from contextlib import ExitStack, asynccontextmanager, closing
from http.client import HTTPConnection, HTTPException

import trio

from tests.support.network import STREAM, NatsServer

NODES = 3
# Seconds that the nodes have to agree on something. An election takes up to about ten.
PATIENCE = 60


def free_ports(number):
    """Return unused ports. Nodes must know each other's before any of them starts."""
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.socket()) for _ in range(number)]
        for each in sockets:
            each.bind(("127.0.0.1", 0))
        return [each.getsockname()[1] for each in sockets]


class Node(NatsServer):
    """A server in a cluster. It keeps its ports and its files when it is started again."""

    def __init__(self, folder, route, routes, monitor_port, options):
        self.name = folder.name
        self.monitor_port = monitor_port
        membership = ("--cluster_name", "rooms", "--cluster", route, "--routes", ",".join(routes))
        identity = ("-n", self.name, "-m", str(monitor_port))
        super().__init__(folder, "-js", *identity, *membership, *options)

    @property
    def alive(self):
        return self.process is not None and self.process.poll() is None

    async def report(self):
        """Return what this node says of JetStream, or nothing if it does not answer."""

        def ask():
            with closing(HTTPConnection("127.0.0.1", self.monitor_port, timeout=2)) as monitor:
                monitor.request("GET", "/jsz?accounts=true&streams=true")
                return json.load(monitor.getresponse())

        try:
            return await trio.to_thread.run_sync(ask)
        except (OSError, HTTPException):
            return {}

    async def groups(self):
        """Return each group of replicas that this node is in, by the name of its stream.

        The group that manages the cluster itself is under None.
        """
        report = await self.report()
        groups = {None: report.get("meta_cluster", {})}
        for account in report.get("account_details", ()):
            for stream in account.get("stream_detail", ()):
                groups[stream["name"]] = stream.get("cluster", {})
        return groups


class Cluster:
    def __init__(self, folder, *options):
        ports = free_ports(3 * NODES)
        routes = [f"nats://127.0.0.1:{ports.pop()}" for _ in range(NODES)]
        self.nodes = []
        for number, route in enumerate(routes):
            node = Node(folder / f"node{number}", route, routes, ports.pop(), options)
            node.port = ports.pop()
            self.nodes.append(node)

    @property
    def urls(self):
        return [node.url for node in self.nodes]

    def living(self):
        return [node for node in self.nodes if node.alive]

    async def leader(self, stream=STREAM):
        """Wait until a living node leads `stream`, and return it. None means the cluster itself."""
        with trio.fail_after(PATIENCE):
            while True:
                for node in self.living():
                    if (await node.groups()).get(stream, {}).get("leader") == node.name:
                        return node
                await trio.sleep(0.05)

    async def restart(self, node):
        """Start a killed node, and wait until the cluster can afford to lose another."""
        await node.start()
        await self.settle()

    async def settle(self):
        """Wait until the cluster and each stream have a leader, and every replica has caught up."""
        with trio.fail_after(PATIENCE):
            while not await self._is_settled():
                await trio.sleep(0.05)

    async def _is_settled(self):
        known, settled = set(), set()
        for node in self.nodes:
            for name, group in (await node.groups()).items():
                known.add(name)
                followers = group.get("replicas", ())
                # A stream may have fewer replicas, but the cluster's own group has every node.
                complete = name is not None or len(followers) == NODES - 1
                current = all(follower["current"] for follower in followers)
                if group.get("leader") == node.name and complete and current:
                    settled.add(name)
        return known == settled

    async def do(self, work):
        """Run `work(jetstream)` through a living node."""
        return await self.living()[0].do(work)


@asynccontextmanager
async def open_cluster(folder, *options):
    """Start a cluster whose nodes all take `options`, and wait until it can make a stream."""
    folder.mkdir(exist_ok=True)
    cluster = Cluster(folder, *options)
    try:
        for node in cluster.nodes:
            await node.start()
        await cluster.settle()
        yield cluster
    finally:
        for node in cluster.living():
            await node.kill()
