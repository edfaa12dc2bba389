import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_rooms.core.work.tasks import task_from
from tests.support import message

AGENTS = ("api", "web", "db")


def asked(*mentions):
    return message("lead", mentions=mentions, extra={"task": "new"})


def step(who, what, at=2):
    kind = "human" if who.startswith("human") else "agent"
    return message(who, at=at, kind=kind, reply_to=1, extra={"task": what})


@pytest.mark.parametrize("who", ["lead", "human", "human@laptop"])
def test_the_asker_or_a_person_on_any_machine_cancels(who):
    task = task_from(asked("api", "web"))
    assert task.told_of(who, "dropped") == ("lead", "api", "web")
    assert task.after(step(who, "dropped")).state == "dropped"


@given(
    named=st.lists(st.sampled_from([*AGENTS, "all", "human"]), unique=True),
    steps=st.lists(
        st.tuples(
            st.sampled_from([*AGENTS, "lead", "human"]),
            st.sampled_from(["taken", "done", "dropped", "new", "other"]),
        )
    ),
)
def test_any_steps_leave_a_task_sound(named, steps):
    task = task_from(asked(*named))
    for at, (who, what) in enumerate(steps, 2):
        before, task = task, task.after(step(who, what, at))
        assert bool(task.holders) == (task.state == "taken")
        assert task.results or task.state != "done"
        assert task.results[: len(before.results)] == before.results
        assert len({result.author for result in task.results}) == len(task.results)
        assert set(task.holders) <= set(before.holders or [who])
        if not before.unfinished or before.objection(who, what):
            assert task == before
        elif what == "done":
            assert (task.results[-1].at, who in task.holders) == (at, False)
