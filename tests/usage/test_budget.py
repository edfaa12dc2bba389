"""A budget alerts at 80%, and at 100% holds every agent until the user sets another."""

import pytest
import trio
from click.testing import CliRunner

from agent_rooms.cli.budget import budget as command
from agent_rooms.common.errors import UserError
from agent_rooms.usage import budget
from tests.supervisor.conftest import desktop  # noqa: F401
from tests.support.turns import begin_turn, idle_agents, rows, standings, tick
from tests.usage.spending import has_spent, spend


@pytest.fixture
def as_the_user(world, monkeypatch):
    monkeypatch.setattr("agent_rooms.cli.common.open_base", lambda: world.base)
    monkeypatch.setattr("agent_rooms.cli.common.sender_kind", lambda terminal: "human")

    async def run(*words):
        done = await trio.to_thread.run_sync(CliRunner().invoke, command, words)
        assert done.exit_code == 0, done.exception
        return done.output

    return run


@pytest.mark.parametrize("typed", ["20", "$20", "20.00", " $ 20 ", "20$", "20 USD", "２０", "20."])
def test_amounts(typed):
    assert (budget.parse_amount(typed), budget.parse_amount("20.50")) == (20, 20.5)


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        *((typed, "could mean two") for typed in ("1,000", "20,50", "1.000", "$1,000.50")),
        *((typed, "more than zero") for typed in ("0", "$0.00", "-5", "-$5", "$-5")),
        *(
            (typed, "not an amount")
            for typed in ("", "20k", "€20", "nan", "1e3", "20 30", "9" * 99)
        ),
    ],
)
def test_what_is_no_amount(typed, cause):
    with pytest.raises(UserError, match=cause):
        budget.parse_amount(typed)


def test_only_the_user_sets_it(shell):
    for words in (["20"], ["--remove"]):
        done = shell.run("budget", *words)
        assert done.returncode == 1 and "only you" in done.stderr
    assert "is negative" in shell.run("budget", "-5").stderr
    assert "There is no budget" in shell.run("budget").stdout


async def test_it_alerts_stops_and_goes_on(desktop, world, as_the_user):  # noqa: F811
    api, web = await idle_agents(world, "api", "web")
    await world.user("@api build it", task="new")
    await begin_turn(api, "build it")
    await spend(api)
    await has_spent(world, "api", 1)
    await trio.sleep(0.002)  # A row's time is in milliseconds.
    assert "$5.00 is left" in await as_the_user("5")
    assert [await spend(agent) for agent in (api, api, api, web)] == [{}] * 4
    assert "$1.00 is left of the budget of $5.00" in (await desktop.alert())[1]
    assert rows(world) == []

    answer = await spend(api)
    assert answer["continue"] is False and "budget is spent" in answer["stopReason"]
    assert (await web.hook("PostToolUse"))["continue"] is False
    assert "is spent ($5.00)" in (await desktop.alert())[1]
    assert (rows(world), standings(world)) == ([("budget", "script", None)], {"api": "held"})
    assert "budget is spent" in (await trio.to_thread.run_sync(world.run, "resume")).stderr
    await tick(api, web, seconds=3600)
    assert (len(api.pushes), web.pushes) == (1, [])

    assert "go on" in await as_the_user("$10")
    await begin_turn(api, "Go on from where you stopped")
    assert (await spend(api), rows(world)) == ({}, [])
    assert "$9.00 is left" in await as_the_user()


async def test_lifting_its_hold_lifts_no_pause(world, as_the_user):
    (api,) = await idle_agents(world, "api")
    await as_the_user("0.5")
    await spend(api)
    await world.pause()
    assert "your own pause stays" in await as_the_user("--remove")
    await tick(api)
    assert api.pushes == []
    await world.resume()
    await api.push_with("Go on")


async def test_the_supervisor_holds_the_agents_if_the_budget_is_damaged(world):
    await idle_agents(world, "api")
    (world.base.path / "budget.json").write_text("{")
    await world.user("@api build it", task="new")
    await tick(seconds=0)
    assert (rows(world), standings(world)) == ([("budget", "script", None)], {"api": "held"})


@pytest.mark.parametrize("is_interrupted", [False, True])
async def test_only_the_turn_that_the_user_typed_goes_past_it(world, as_the_user, is_interrupted):
    (api,) = await idle_agents(world, "api")
    await as_the_user("1")
    assert (await spend(api))["continue"] is False
    await api.hook("UserPromptSubmit", text="just tell me where you are")
    assert "continue" not in await spend(api)
    if not is_interrupted:
        await api.hook("Stop")
    await api.hook("UserPromptSubmit", text="<task-notification>a job has ended")
    assert (await spend(api))["continue"] is False
