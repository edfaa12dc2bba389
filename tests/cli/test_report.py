"""The tree that `tasks` shows, and one task in full."""

import re
from pathlib import Path

import pytest
from rich.text import Text

from agent_rooms import display
from agent_rooms.checks import logs
from agent_rooms.clock import now
from agent_rooms.common import times
from agent_rooms.common.times import HOUR, MINUTE
from agent_rooms.messages.message import TASK_FORMAT
from agent_rooms.store.base import to_json
from agent_rooms.store.room import RoomLog
from agent_rooms.tasks import task_tree
from tests.cli.test_commands import HOSTILE, objects
from tests.support import message

GIT = {"branch": "api", "commit": "3f2a9c1d", "uncommitted": 0}


class Night:
    """Tasks and steps a minute apart, from 20 hours ago."""

    def __init__(self, base):
        self.base, self.time, self.rooms = base, now() - 20 * HOUR, {}

    def __call__(self, sender, task, text, *to, room="general", reply_to=None, **extra):
        self.time += MINUTE
        earlier = self.rooms.setdefault(room, [])
        made = message(
            sender,
            text,
            room,
            self.time,
            seq=len(earlier) + 1,
            kind=sender if sender in ("human", "script") else "agent",
            mentions=to,
            reply_to=reply_to,
            extra=extra | ({"task": task, "format": TASK_FORMAT} if task else {}),
        )
        assert made.ts == times.iso(self.time)
        earlier.append(made)
        self.base.make_room(room)
        Path(RoomLog(self.base, room).slot(made.seq)).write_bytes(to_json(made))
        return made

    def nodes(self):
        return task_tree.nodes(self.rooms.values(), self.time)

    def parent_of(self, asked):
        return self.nodes()[asked.room, asked.seq].parent


@pytest.fixture
def night(base):
    return Night(base)


def test_a_subtask_belongs_to_what_its_asker_was_given_last_and_still_held(night):
    night("human", "new", "first", "lead")
    night("human", "new", "second", "lead", room="ops")
    night("human", "new", "queued", "lead", after=1)
    assert night.parent_of(night("lead", "new", "a", "api")) == ("ops", 1)
    assert night.parent_of(night("lead", "new", "b", "api", reply_to=1)) == ("general", 1)
    night("human", "assign", "moved", "web", room="ops", reply_to=1, holders=1)
    assert night.parent_of(night("lead", "new", "c", "api")) == ("general", 1)
    night("lead", "done", "did it", reply_to=1)
    assert night.parent_of(night("lead", "new", "d", "api")) == ("general", 2)
    night("lead", "done", "did it", reply_to=2)
    assert night.parent_of(night("lead", "new", "e", "api")) is None
    assert night.parent_of(night("human", "new", "f", "api", reply_to=1)) is None
    assert night.nodes()["general", 3].parent == ("ops", 1)


def test_a_task_that_replies_to_itself_or_a_later_one_is_still_listed(night):
    night("lead", "new", "a", "api", reply_to=2)
    night("lead", "new", "b", "web", reply_to=2)
    assert len(list(task_tree.outline(nodes := night.nodes(), nodes))) == 2


def test_a_duration_leaves_out_the_queue_and_the_time_before_a_reopening(night):
    night("human", "new", "build", "api")
    night("human", "new", "test", "qa", after=1)
    night("human", "new", "ship", "qa", after=2)
    night("api", "done", "built", reply_to=1)
    night.time += HOUR
    night("human", "assign", "again", "api", reply_to=1, holders=1, reopens=True)
    night("api", "done", "rebuilt", reply_to=1)
    night("qa", "dropped", "no", reply_to=2)
    assert [node.duration for node in night.nodes().values()] == [4 * MINUTE, 62 * MINUTE, None]


@pytest.fixture
def shop(night):
    night("human", "new", "Add discounts.", "lead")
    night("lead", "new", "Build it.", "api", "web", room="work")
    night("lead", "done", "Handed out.", "human", reply_to=1)
    night.time += 10 * HOUR
    first = night("api", "checking", "Built?", room="work", reply_to=1, **GIT)
    night("script", "failed", "Failed.", room="work", reply_to=1, notice="check", checked=first.at)
    night("api", "checking", "Built.\nDetails.", room="work", reply_to=1, **GIT)
    night("api", "done", "Built.\nDetails.", room="work", reply_to=1, check="passed", **GIT)
    night("web", "new", "Draw it.", "art", room="work")
    night("art", "done", "Drawn.", room="work", reply_to=6, **GIT | {"uncommitted": 2})
    night("web", "dropped", "No paint.\nSorry.", room="work", reply_to=1)
    night("human", "new", "Ship it.", "ops", room="work", after=[1, 6])
    logs.path_of(night.base, first.at).parent.mkdir(parents=True)
    logs.path_of(night.base, first.at).write_text("broken")
    return logs.path_of(night.base, first.at)


REPORT = """\
#general [1] done in 2m; from human, 19h ago
  | Add discounts.
  [2] lead: Handed out.
    #work [1] incomplete after 10h8m; from lead, 19h ago
      | Build it.
      [5] api: Built.
          api@3f2a9c1, check passed
      [8] web gave up: No paint.
      the check failed once
      later tasks wait until lead decides
        #work [6] done in 1m; from web, 9h ago
          | Draw it.
          [7] art: Drawn.
              api@3f2a9c1, 2 uncommitted files, not checked

#work [9] queued; from human, 9h ago, after 1, 6
  | Ship it.
  owed by ops (queued); still waits for 1

1 done (0 checked), 1 incomplete, 1 unfinished. In your inbox: 1 undecided, 1 result.
"""


def test_the_report_is_a_tree_whose_root_may_have_ended_earlier(shell, shop):
    assert shell.run("tasks", "--since", "12h").stdout == REPORT
    assert [row["parent"] for row in objects(shell.run("tasks", "--since", "12h", "--json"))] == [
        {"room": "general", "seq": 1},
        {"room": "work", "seq": 1},
        None,
    ]
    inbox = shell.run("inbox").stdout
    assert "undecided #work [1] web (gave up)" in inbox and "abandoned" not in inbox


@pytest.mark.parametrize("last", [{"check": "passed"}, {}])
def test_only_the_last_result_makes_a_task_checked(shell, night, last):
    night("human", "new", "build", "api")
    night("api", "done", "Once.", "human", reply_to=1, check="passed", **GIT)
    night("human", "assign", "again", "api", reply_to=1, holders=1, reopens=True)
    assert "api (sent back): Once." in shell.run("tasks").stdout
    night("api", "done", "Twice.", "human", reply_to=1, **GIT, **last)
    text = shell.run("tasks", "--all").stdout
    assert f"1 done ({len(last)} checked)" in text and "sent back once" in text
    assert "Once." not in text
    assert ("not checked" in shell.run("inbox").stdout) == (not last)


def test_a_plain_listing_puts_no_old_task_under_the_wrong_parent(shell, night):
    night.time -= 10 * HOUR
    night("human", "new", "first", "lead")
    night("human", "new", "second", "lead")
    night("lead", "new", "part", "api")
    night("lead", "done", "did it", reply_to=2)
    assert "\n#general [3] " in shell.run("tasks").stdout
    assert objects(shell.run("tasks", "--json"))[1]["parent"] == {"room": "general", "seq": 2}


def test_one_task_is_shown_in_full(shell, night, shop):
    asked = night("art", None, "Which\ncolour?", room="work", reply_to=1)
    night("human", None, HOSTILE, room="work", reply_to=asked.seq)
    text = shell.run("tasks", "work", "1").stdout
    parts = ("Part of:", "Add discounts.", "Subtasks:", "Draw it.", "Built?", f"Its log: {shop}")
    parts += ("The same text as [5].", "check passed", "| Details.", "| Sorry.", "Vec<String>")
    assert re.search(".*".join(map(re.escape, parts)), text, re.DOTALL), text
    assert not set(text) & set("\x1b\x07\x9b")
    shop.unlink()
    (row,) = objects(shell.run("tasks", "work", "5", "--json"))
    assert (row["seq"], [each["seq"] for each in row["thread"]]) == (1, [2, 3, 4, 5, 8, 10, 11])
    assert "Its log" not in shell.run("tasks", "work", "1").stdout
    assert re.search("(?s)Comes after:.*Build it.*Draw it", shell.run("tasks", "#9").stdout)


def test_a_number_that_is_unclear_or_no_task_is_explained(shell, night):
    for room in ("general", "3"):
        night("human", "new", f"in {room}", "api", room=room)
    night("api", None, "chatter")
    night("human", "new", "third", "api")
    for typed, status, said in (
        (["1"], 1, "agent-rooms tasks 3 1 or agent-rooms tasks general 1"),
        (["2"], 1, "#general 2 is an ordinary message, from api: chatter"),
        (["general", "9"], 1, "no task 9 in #general"),
        (["general", "x"], 2, "SEQ must be"),
        (["1", "--all"], 2, "do not go with"),
        (["3"], 0, "For the task: agent-rooms tasks general 3"),
    ):
        done = shell.run("tasks", *typed)
        assert (done.returncode, said in done.stderr) == (status, True), done.stderr
    assert "in 3" in done.stdout


def test_an_export_does_not_render_a_branch(shell, night):
    night("human", "new", "build", "api")
    night("api", "done", "Built.", reply_to=1, branch="<b>_x_")
    assert "task 1 done, `<b>_x_`\n" in shell.run("export", "general").stdout


@pytest.mark.parametrize(
    ("lead", "margin"), [("  | ", "  | "), ("  [12] ", " " * 7), ("", " " * 4)]
)
def test_a_wrapped_line_fits_and_keeps_its_margin(lead, margin):
    first, *rest = (line.plain for line in display.wrapped(Text(lead + "word " * 30), 40))
    assert first.startswith(f"{lead}word") and max(map(len, [first, *rest])) <= 40
    assert {line[: len(margin) + 4] for line in rest} == {f"{margin}word"}
