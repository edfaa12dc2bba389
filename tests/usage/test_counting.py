"""Tokens and dollars for each agent and task, from Claude Code's transcripts."""

import shutil

import pytest
import trio

from agent_rooms.hosts.claude.usage import TranscriptUsage
from agent_rooms.session import agent_records, roster
from agent_rooms.session.host import Host
from agent_rooms.tasks import task_lookup
from agent_rooms.usage import budget, counting, growing_files, records, task_costs
from agent_rooms.usage.records import Spent, UsageRecord
from agent_rooms.usage.requests import Reading, Request, Tokens
from tests.support import supervising
from tests.support.turns import begin_turn, idle_agents
from tests.usage.spending import append, counted, has_spent, row, spend


@pytest.fixture
async def api(world):
    (api,) = await idle_agents(world, "api")
    await api.hook("UserPromptSubmit", text="work")
    return api


def shown(world, name="api"):
    view = next(view for view in roster.agents(world.base) if view.name == name)
    return view.tokens, view.cost_usd


def costs(world):
    return list(task_costs.costs(world.base, task_lookup.every(world.base, "general")).values())


async def test_each_request_counts_once_at_its_list_price(world, api):
    usage = {
        "input_tokens": 10,
        "cache_read_input_tokens": 1000,
        "cache_creation_input_tokens": 300,
    }
    usage["cache_creation"] = {"ephemeral_1h_input_tokens": 100}
    await spend(api, row("a", **usage, output_tokens=1))
    await counted(world, "api", lambda record: record.tokens.total)
    await spend(api, row("a", **usage, output_tokens=20), row("a", **usage, output_tokens=20))
    await counted(world, "api", lambda record: record.tokens.output > 1)
    micro_dollars = 10 * 1 + 20 * 5 + 1000 * 0.1 + 200 * 1.25 + 100 * 2
    assert shown(world) == (Tokens(10, 20, 1000, 300), micro_dollars / 1e6)
    assert "s3cret" not in (world.base.usage / "api.json").read_text()


async def test_subagents_count_and_totals_survive_a_clear_a_restart_and_a_fork(world, api):
    append(api.transcript.with_suffix("") / "subagents/agent-1.jsonl", row())
    await spend(api)
    await has_spent(world, "api", 2)
    api.transcript = api.transcript.with_name("cleared.jsonl")
    await spend(api)
    await has_spent(world, "api", 3)
    await api.stop()
    append(api.transcript, row())
    again = await world.agent("api")
    again.transcript = api.transcript.with_name("fork.jsonl")
    await has_spent(world, "api", 4)
    shutil.copy(api.transcript, again.transcript)
    await spend(again, row(input_tokens=500_000, output_tokens=0))
    await counted(world, "api", lambda record: record.spent.usd > 4)
    assert shown(world)[1] == 4.5


async def test_the_last_rows_of_a_session_that_has_ended_are_counted(world, api):
    await spend(api)
    await has_spent(world, "api", 1)
    await api.stop()
    append(api.transcript, row())
    await trio.to_thread.run_sync(counting.catch_up, world.base)
    assert shown(world)[1] == 2


async def test_a_long_transcript_is_read_in_parts_and_a_half_written_row_waits(world, api):
    filler = '{"type":"user","text":"%s"}' % ("x" * growing_files.CHUNK)
    whole = row()
    append(api.transcript, row(), filler, row(), filler, row())
    with api.transcript.open("a") as file:
        file.write(whole[:50])
    await api.hook("Stop")
    await has_spent(world, "api", 3)
    await spend(api, whole[50:])
    assert (await has_spent(world, "api", 4)).known_cost == 4


async def test_an_unknown_model_or_host_has_no_cost_and_never_zero(world, api):
    await world.agent("other", client="some-editor")
    await spend(api, row(model="home-made-7b"))
    await counted(world, "api", lambda record: record.tokens.total)
    assert (shown(world), shown(world, "other")) == ((Tokens(1_000_000), None), (None, None))
    assert budget.uncounted(world.base, 0) == {
        "api": "the model home-made-7b has no known price",
        "other": "its host does not report usage",
    }


DAMAGE = {
    "is missing": lambda path: path.unlink(),
    "was cut short": lambda path: path.write_text(""),
    "or rewritten": lambda path: path.write_text(path.read_text().replace("1000000", "2000000")),
    "cannot be read": lambda path: append(path, row(tokens_in=5)),
    "does not show the usage": lambda path: append(path, row().replace('"assistant"', '"model"')),
}


@pytest.mark.parametrize("cause", DAMAGE)
async def test_a_transcript_that_cannot_be_trusted_makes_the_cost_unknown(world, api, cause):
    await world.user("@api build it", task="new")
    await spend(api)
    await has_spent(world, "api", 1)
    await api.hook("UserPromptSubmit", text="more")
    DAMAGE[cause](api.transcript)
    await api.hook("PreToolUse", tool="Read")
    supervising.current.clock.advance(5)
    await api.hook("PostToolUse", tool="Read")
    await counted(world, "api", lambda record: record.why_unknown(0))
    assert (shown(world), costs(world)) == ((None, None), [None])
    for command in ("doctor", "budget"):
        assert cause in (await trio.to_thread.run_sync(world.run, command)).stdout
    assert "Sent" in await api.say("Messages still work.")


async def test_a_task_costs_what_was_spent_while_it_was_held(world):
    lead, api = await idle_agents(world, "lead", "api")
    await spend(api)
    await has_spent(world, "api", 1)
    await lead.say("@api one", task="new")
    await lead.say("@api two", task="new")
    await lead.say("@api three", task="new", after=2)
    await begin_turn(api, "one")
    append(api.transcript, row())
    await trio.sleep(0.002)  # A row's time is in milliseconds.
    await api.say("Done.", task="done", reply_to=1)
    append(api.transcript, row())
    await trio.sleep(0.002)
    await api.say("Done.", task="done", reply_to=2)
    await spend(api, row(), row())
    await has_spent(world, "api", 5)
    assert costs(world) == [0.5, 1.5, 2]
    await api.stop()
    assert agent_records.forget(world.base, "api")
    assert costs(world) == [0.5, 1.5, 2]
    await world.agent("api")
    assert shown(world) == (Tokens(), 0)


def test_the_record_stays_small_however_many_tasks_it_has(shell):
    record = UsageRecord(began=1)
    for number in range(300):
        record.tasks[f"general/{number % 250}"] = Spent(1.0)
        record = records.write(shell.base, "api", record)
    spent = records.by_task(shell.base, "api", records.read(shell.base, "api"))
    assert len(record.tasks) <= 80 and (len(spent), sum(s.usd for s in spent.values())) == (
        250,
        300,
    )


async def test_a_conversation_that_changes_its_name_is_not_counted_again(world, api):
    for name, usd in (("api", 1), ("web", 1), ("api", 2)):
        await api.call("register_name", name=name, rename=True)
        await trio.sleep(0.002)  # A row's time is in milliseconds.
        await spend(api)
        await counted(world, name, lambda record, usd=usd: record.spent.usd >= usd)
    await api.stop()
    resumed = await world.agent("third")
    resumed.transcript = api.transcript
    await spend(resumed)
    await counted(world, "third", lambda record: record.spent.usd)
    spent = {name: record.spent.usd for name, record in records.read_all(world.base)}
    assert spent == {"api": 2, "web": 1, "third": 1}


async def test_a_new_conversation_does_not_hide_that_the_last_was_never_counted(world, api):
    await spend(api)
    await has_spent(world, "api", 1)
    api.transcript.unlink()
    await api.hook("PostToolUse", session="first")
    await counted(world, "api", lambda record: record.problem_in == "first")
    api.transcript = api.transcript.with_name("cleared.jsonl")
    await api.hook("SessionStart", session="second", transcript=str(api.transcript))
    await spend(api)
    assert (await has_spent(world, "api", 2)).known_cost is None


def test_a_cleared_conversation_with_no_transcript_yet_is_no_problem(tmp_path, clock):
    usage = TranscriptUsage()
    usage.follow(str(tmp_path / "first.jsonl"))
    usage.model_answered()
    usage.follow(str(tmp_path / "cleared.jsonl"))
    clock.advance(5)
    assert usage.read({}).problem == ""


async def test_fast_mode_has_its_own_price(world, api):
    counts = {"model": "claude-opus-5", "input_tokens": 100_000, "output_tokens": 10_000}
    await spend(api, row(**counts), row(**counts, speed="fast"))
    await has_spent(world, "api", 0.75 + 1.5)


@pytest.mark.parametrize("was_used", [False, True])
async def test_a_fork_under_a_new_name_is_not_charged_for_its_copied_rows(world, api, was_used):
    if was_used:
        await spend(retired := await world.agent("fork"))
        await has_spent(world, "fork", 1)
        await retired.stop()
        assert agent_records.forget(world.base, "fork")
        supervising.current.clock.advance(5)
    await spend(api, row(), row())
    await has_spent(world, "api", 2)
    supervising.current.clock.advance(1)
    fork = await world.agent("fork")
    fork.transcript = api.transcript.with_name("fork.jsonl")
    shutil.copy(api.transcript, fork.transcript)
    await spend(fork)
    assert (await counted(world, "fork", lambda record: record.spent.usd)).spent.usd == 1


async def test_an_unknown_cost_stays_unknown_when_its_agent_is_retired(world, api):
    await world.user("@api build it", task="new")
    await api.hook("PreToolUse", tool="Read", transcript=str(api.transcript.with_name("gone")))
    supervising.current.clock.advance(5)
    await api.hook("PostToolUse", tool="Read")
    await counted(world, "api", lambda record: record.problem)
    await api.say("Done.", task="done", reply_to=1)
    await api.stop()
    assert agent_records.forget(world.base, "api")
    assert costs(world) == [None]


async def test_an_open_task_that_was_never_taken_has_no_known_cost(world, api):
    await world.user("build it", task="new")
    await spend(api)
    await has_spent(world, "api", 1)
    await api.say("Done.", task="done", reply_to=1)
    assert costs(world) == [None]


async def test_a_host_that_reports_a_whole_conversation_again_adds_nothing_after_retire(world):
    await (await world.agent("api")).stop()
    agent = agent_records.read(world.base, "api")
    request = Request(time=5, model="m", tokens=Tokens(7, 0))

    class Repeating(Host):
        async def read_usage(self, position):
            return Reading(requests=(request,), position={})

    async def count():
        record = records.read(world.base, "api") or records.UsageRecord(began=1)
        record, _ = await counting.count(world.base, agent, record, Repeating())
        return records.write(world.base, "api", record).tokens.total

    assert await count() == 7
    records.forget_totals(world.base, "api")
    assert await count() == 0
