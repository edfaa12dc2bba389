import pytest
from attrs import evolve
from hypothesis import given
from hypothesis import strategies as st

from agent_rooms.delivery.waking import Recipient, urgency
from agent_rooms.tasks.book import TaskBook
from agent_rooms.tasks.task import task_from
from tests.support import message

AGENTS = ("api", "web", "db")


def asked(*mentions):
    return message("lead", mentions=mentions, extra={"task": "new"})


def queued(holder, at, after, asker="lead"):
    return message(asker, at=at, mentions=(holder,), extra={"task": "new", "after": after})


def assign(who, *holders, at=2, also=()):
    extra = {"task": "assign", "holders": len(holders)}
    return evolve(step(who, "assign", at), mentions=(*holders, *also), extra=extra)


def when(book, sent, you, at_work=False):
    return urgency(sent, Recipient(you, lambda: at_work), book)


def step(who, what, at=2, of=1):
    kind = "human" if who.startswith("human") else "agent"
    return message(who, at=at, kind=kind, reply_to=of, extra={"task": what})


@pytest.mark.parametrize("who", ["lead", "human", "human@laptop"])
def test_the_asker_or_a_user_on_any_machine_cancels(who):
    task = task_from(asked("api", "web"))
    assert TaskBook().concerned_by(task, who, "dropped") == ["lead", "api", "web"]
    assert task.after(step(who, "dropped")).state == "dropped"


def test_a_user_finishes_a_task_for_every_holder_and_the_asker_cannot():
    task = task_from(asked("api", "web"))
    assert task.after(step("human", "done")).state == "done"
    assert task.after(step("lead", "done")) == task


def test_in_a_direct_conversation_only_the_other_party_holds():
    assert task_from(evolve(asked("db", "web"), room="@db+lead")).holders == ("db",)


def test_a_queued_task_wakes_its_holder_once_the_earlier_one_is_done():
    second, result = queued("web", 2, after=1), step("api", "done", 3)
    book = TaskBook([asked("api"), second])
    assert (book.tasks[2].behind, when(book, second, "web")) == ((1,), "withheld")
    book.add(result)
    assert (book.tasks[2].behind, when(book, second, "web")) == ((), "now")
    assert book.tasks[2].given_by == {"web": result}


def test_the_asker_of_a_queue_is_woken_only_at_its_end():
    first, last = step("api", "done", 3), step("web", "done", 4, of=2)
    book = TaskBook([asked("api"), queued("web", 2, after=1), first])
    assert when(book, first, "lead") == "withheld"
    book.add(last)
    assert [when(book, first, "lead"), when(book, last, "lead")] == ["now", "now"]


def test_a_queue_moves_one_task_at_a_time():
    queue = [asked("api"), queued("web", 2, after=1), queued("db", 3, after=2)]
    book = TaskBook([*queue, step("api", "done", 4)])
    assert [book.tasks[2].behind, book.tasks[3].behind] == [(), (2,)]


def test_a_task_after_one_that_is_done_starts_at_once():
    book = TaskBook([asked("api"), step("api", "done"), queued("web", 3, after=1)])
    assert book.tasks[3].behind == ()


def test_a_dropped_task_drops_the_whole_queue_and_only_the_askers_hear():
    queue = [asked("api"), queued("web", 2, after=1), queued("db", 3, after=2, asker="qa")]
    book = TaskBook(queue)
    assert set(book.concerned_by(book.tasks[1], "api", "dropped")) == {"lead", "qa"}
    book.add(step("api", "dropped", 4))
    assert [task.state for task in book.tasks.values()] == ["dropped"] * 3
    assert when(book, queue[1], "web") == "obsolete"


@pytest.mark.parametrize("who", ["lead", "human"])
def test_assign_hands_on_what_is_left_and_keeps_the_results(who):
    result, handed = step("api", "done"), assign(who, "db", at=3, also=["web"])
    task = task_from(asked("api", "web")).after(result).after(handed)
    assert (task.given_by, task.results) == ({"db": handed}, (result,))


def test_a_holder_cannot_assign():
    task = task_from(asked("api"))
    assert task.objection("api", "assign") == "can be assigned only by lead or the user"
    assert task.after(assign("api", "db")) == task


def test_assign_wakes_a_new_holder_and_a_former_one_only_if_it_is_at_work():
    handed = assign("lead", "api", "db", also=["web"])
    book = TaskBook([asked("api", "web"), handed])
    assert [when(book, handed, name) for name in AGENTS] == ["deferred", "deferred", "now"]
    assert [when(book, handed, name, at_work=True) for name in AGENTS] == ["deferred", "now", "now"]


def test_a_queued_task_stays_queued_when_it_is_assigned():
    handed = evolve(assign("lead", "db", at=3), reply_to=2)
    book = TaskBook([asked("api"), queued("web", 2, after=1), handed])
    assert (book.tasks[2].holders, when(book, handed, "db")) == (("db",), "withheld")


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
