"""Have an installed release write a folder for `tests/fixtures`, and record what it says of it.

usage: python -m tests.support.fixture PROGRAM FOLDER

PROGRAM is that release's `agent-rooms`, installed with the extra `nats`. `nats-server` is needed
too. The answers go to FOLDER.json.
"""

import json
import os
import re
import shutil
import sys
import tempfile
from contextlib import AsyncExitStack
from pathlib import Path

import trio

from agent_rooms.driver import open_driver, scratch_environment
from tests.support import answers
from tests.support.network import open_nats

CONFIG = 'notify = "mentions"\nrate_limit = 0\nmax_thread_depth = 6\nstop_thread_depth = 8\n'
AGENTS = ("lead", "api", "web", "revisão", "ping", "pong")
COMMANDS = (
    *("history -n 200", "history --unread", "history --archived", "history @api+web"),
    *("search indice", "search build -n 3", "tasks", "tasks --all", "inbox", "who", "rooms"),
    *("status", "pin general", "lab: history", "lab: tasks --all", "lab: who", "lab: rooms"),
    *("receipts general 27", "receipts general 28", "receipts general 29", "lab: receipts runs 3"),
)
# These hold this machine's paths, or nothing that lasts.
LEFT_OUT = ("*.log", "hub.sock", "tmp")


class Folder:
    """One machine's base folder, or a space in it."""

    def __init__(self, program, home, stack, **settings):
        home.mkdir(exist_ok=True)
        self.program, self.stack = program, stack
        self.environment = scratch_environment(home, **settings)
        self.environment["CLAUDE_PROJECT_DIR"] = "/project"

    async def agent(self, name, *rooms):
        environment = self.environment | {"CLAUDE_CODE_SESSION_ID": f"session-of-{name}"}
        driver = open_driver(environment, [self.program, "serve"])
        host = await self.stack.enter_async_context(driver)
        await host.initialize()
        await host.call("register_name", name=name, join=rooms)
        return host

    async def user(self, *words):
        """Run a command at a terminal, and return its output."""
        ours, terminal = os.openpty()
        with open(ours), open(terminal):
            how = {"env": self.environment, "cwd": self.environment["HOME"], "stdin": terminal}
            done = await trio.run_process([self.program, *words], capture_stdout=True, **how)
        return done.stdout.decode()

    async def task(self, room, text):
        return json.loads(await self.user("send", room, text, "--task", "new", "--json"))["seq"]

    async def until(self, text, *words):
        while text not in await self.user(*words):
            await trio.sleep(0.2)


async def say(host, text, room="general", **more):
    result = await host.call("send_message", room=room, text=text, **more)
    return int(re.search(r"as seq (\d+)", result)[1])


async def read_all(*hosts):
    for host in hosts:
        await host.call("wait_for_messages", timeout=0)


async def removals(here, lead, api):
    await say(lead, "A note that is pruned.", "notes")
    await say(lead, "@api a task that outlives the pruning.", "notes", task="new")
    await say(lead, "A second note that is pruned.", "notes")
    await trio.sleep(2)
    await here.user("prune", "notes", "--older-than", "1s", "--yes")
    await say(lead, "A note from after the pruning.", "notes")
    await say(api, "The spike is over.", "spike")
    await here.user("pin", "spike", "Throw this code away.")
    await here.user("archive", "spike")
    await say(api, "A scribble from before the clearing.", "scratch")
    await api.call("clear_room", room="scratch")
    await say(api, "A scribble from after the clearing.", "scratch")


async def tasks(here, lead, api, web):
    async def new(text, *to, **more):
        return await say(lead, text, task="new", to=to, **more)

    schema = await new("Design the schema.", "api")
    await say(api, "The schema is in db/schema.sql.", task="done", reply_to=schema)
    await new("Write the migration.", "api", after=schema)
    both = await new("Add discounts, each to your own part.", "api", "web")
    await say(api, "Orders have a discount field.", task="done", reply_to=both)
    await new("Review the discounts.", "revisão", after=both)
    moved = await new("Write the changelog.", "api")
    await say(lead, "api is busy, so it is yours.", task="assign", to=["web"], reply_to=moved)
    cancelled = await new("Build the release.", "web")
    await new("Deploy the release.", "api", after=cancelled)
    await say(lead, "No release today.", task="dropped", reply_to=cancelled)
    given_up = await new("Renew the certificate.", "web")
    await say(web, "I have no access to it.", task="dropped", reply_to=given_up)
    taken = await say(lead, "@all somebody fix the flaky test.", task="new")
    await say(web, "I will take the flaky test.", task="taken", reply_to=taken)
    await say(lead, "@all somebody update the licence.", task="new")

    read = await here.task("general", "@api count the orders.")
    await say(api, "There are 4,210 orders.", task="done", reply_to=read)
    await here.user("history", "--unread")
    unread = await here.task("general", "@web measure the checkout page.")
    await say(web, "It loads in 840 ms.", task="done", reply_to=unread)
    await here.task("general", "@revisão read the privacy notice.")
    await say(lead, "Approve the budget.", task="new", to=["human"])


async def questions(here, lead, api, web):
    answered = await say(lead, "@human which region do we use?")
    await here.user("send", "general", "--reply-to", str(answered), "The nearest one.")
    dismissed = await say(web, "@human do you like the new colours?")
    await here.user("inbox", "--dismiss", "general", str(dismissed))
    await say(api, "@human may I drop the old sessions table?")


async def stopped_chain(here):
    players = {name: await here.agent(name, "loop") for name in ("ping", "pong")}
    for number in range(9):
        sender, other = ("ping", "pong") if number % 2 == 0 else ("pong", "ping")
        await read_all(players[sender])
        await say(players[sender], f"@{other} thank you, number {number}.", "loop")


async def link(program, home, stack):
    """Share a room of the space `lab` with a second machine, and leave one message unsent."""
    nats = await stack.enter_async_context(open_nats(home / "nats"))
    lab, box = Folder(program, home, stack, space="lab"), Folder(program, home / "box", stack)
    for folder, label in ((lab, "laptop"), (box, "box")):
        await folder.user("connect", nats.url, "--machine", label)
        await folder.user("share", "runs")
    docs, gpu = await lab.agent("docs", "runs"), await box.agent("gpu", "runs")
    await lab.until("gpu@box", "who")
    await box.until("docs@laptop", "who")
    trained = await say(docs, "Train the model.", "runs", task="new", to=["gpu@box"])
    await gpu.push_with("Train the model.")
    await say(gpu, "The loss is 0.21.", "runs", task="done", reply_to=trained)
    await say(gpu, "Describe the run.", "runs", task="new", to=["docs@laptop"])
    await docs.push_with("Describe the run.")
    await trio.sleep(6)  # The bridge saves its state every few seconds.
    await nats.kill()
    await say(docs, "This was said while the link was down.", "runs")


async def write(program, home):
    (home / "base").mkdir(0o700)
    (home / "base/config.toml").write_text(CONFIG)
    async with AsyncExitStack() as stack:
        await link(program, home, stack)
    async with AsyncExitStack() as stack:
        here = Folder(program, home, stack)
        away = await here.agent("revisão", "general")
        away.process.kill()
        lead = await here.agent("lead", "general")
        api = await here.agent("api", "general", "db", "notes")
        web = await here.agent("web", "general", "db")
        await here.user("pin", "general", "Never push to main.")
        for number in range(1, 71):  # Enough for the room to be indexed.
            await say(lead, f"Nightly build {number} passed.", "builds")
        await removals(here, lead, api)
        await tasks(here, lead, api, web)
        await questions(here, lead, api, web)
        await say(lead, "@api this mention has been read.")
        await say(web, "Which port do you listen on?", "@api")
        await read_all(lead, api, web)
        await say(api, "Port 8080.", "@web", reply_to=1)
        await say(lead, "@api this mention was pushed, and never read.")
        await api.push_with("never read")
        await say(lead, "@revisão o índice está pronto.")
        await api.call("set_status", text="Writing the migration")
        await stopped_chain(here)
        await here.user("pause", "db")
        await say(web, "@api this is held by the pause.", "db")
        await here.user("pause", "--now", "scratch")
        await here.user("invite", "revisão", "db")
        await here.user("notify", "all", "--agent", "revisão", "--room", "general")
        await here.user("kick", "web", "db")
        await here.user("search", "nightly")
        await trio.sleep(2)  # For the read positions to be saved.


async def main(program, folder):
    with tempfile.TemporaryDirectory(prefix="ar-", dir="/tmp") as home, trio.fail_after(180):
        await write(program, Path(home))
        await trio.sleep(35)  # An offline holder is listed after 30 s.
        shutil.copytree(f"{home}/base", folder, ignore=shutil.ignore_patterns(*LEFT_OUT))
    for path in sorted(folder.rglob("*"), reverse=True):
        if path.is_file():
            assert home.encode() not in path.read_bytes(), path
        elif not any(path.iterdir()):  # Git would not keep it.
            path.rmdir()
    await record(program, folder)


async def record(program, folder):
    said = {
        "commands": {line: await answers.of_command([program], folder, line) for line in COMMANDS},
        "agents": {name: await answers.given_to([program], folder, name) for name in AGENTS},
    }
    Path(f"{folder}.json").write_text(json.dumps(said, indent=1, ensure_ascii=False) + "\n")


if __name__ == "__main__":
    trio.run(main, os.path.abspath(sys.argv[1]), Path(sys.argv[2]))
