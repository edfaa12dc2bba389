"""Examples of each standing, and the three promises of `standings.py` after any run of events."""

from typing import get_args

import pytest
from attrs import evolve
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from agent_rooms.common.times import DAY, HOUR, MINUTE, SECOND
from agent_rooms.messages.names import ALL, HUMAN
from agent_rooms.session.failure import FailureGroup
from agent_rooms.supervisor import stall_rules
from agent_rooms.tasks.open_work import OpenWork
from agent_rooms.tasks.standings import Standing
from tests.tasks.team import AGENTS, HUNG_AFTER, Team, is_retried, needs_the_user

WORKING, IDLE = Standing("working"), Standing("stalled", why="idle")


def waiting(*names):
    return Standing("waiting", on=names)


def standings(team):
    standings = team.standings()
    return {name: s for task in team.work.tasks for name, s in standings.of_task(task).items()}


def rows(team):
    return [(stall.holder, stall.why) for stall in stall_rules.for_the_user(team.standings())]


def alarms(team):
    return [(alarm.kind, alarm.holder) for alarm in team.alarms]


@pytest.fixture
def team():
    """The user has given `lead` a task. It has handed part of it to `api`, which is at work."""
    team = Team()
    team.give(HUMAN, "lead")
    team.give("lead", "api")
    team.end_turn("lead")
    return team


def test_a_lead_that_has_delegated_is_waiting_and_is_left_alone(team):
    team.wait(HOUR)
    assert standings(team) == {"lead": waiting("api"), "api": WORKING}
    assert alarms(team) == rows(team) == []


def test_a_queued_holder_sleeps_until_the_earlier_task_is_done(team):
    earlier = team.messages[2]
    team.give(HUMAN, "web", after=earlier.seq)
    assert (standings(team)["web"], team.agents["web"].wakes) == (Standing("queued"), 0)
    team.step("api", "done", earlier)
    assert standings(team)["web"] == WORKING


def test_a_pause_holds_every_holder_until_it_is_lifted(team):
    team.pause()
    team.go_quiet(5 * MINUTE)
    assert set(standings(team).values()) == {Standing("held")}
    assert alarms(team) == rows(team) == []
    team.pause(False)
    assert standings(team)["api"] == IDLE


def test_an_idle_holder_is_reminded_then_its_asker_is_told_and_then_the_user(team):
    team.end_turn("api")
    assert alarms(team) == [("reminder", "api")]
    team.end_turn("api")
    team.wait(10 * SECOND)
    assert (alarms(team)[1:], rows(team)) == ([("notice", "api")], [])
    team.go_quiet(HOUR)
    assert standings(team) == {"lead": waiting("api"), "api": IDLE}
    assert (len(alarms(team)), rows(team)) == (2, [("api", "idle")])


def test_something_new_earns_a_stalled_holder_another_reminder_and_notice(team):
    team.go_quiet(MINUTE)
    team.say(HUMAN, ["api"])
    team.go_quiet(MINUTE)
    assert alarms(team) == [("reminder", "api"), ("notice", "api")] * 2


def test_a_holder_waits_for_a_peer_only_while_that_peer_may_still_answer(team):
    team.ask("api", "web")
    team.end_turn("api")
    assert standings(team)["api"] == waiting("web")
    team.end_turn("web")
    assert standings(team) == {"lead": waiting("api"), "api": IDLE}


def test_a_holder_waits_for_the_user_however_long_they_take(team):
    team.ask("api", HUMAN)
    team.go_quiet(HOUR)
    assert (standings(team)["api"], alarms(team)) == (waiting(HUMAN), [])


def test_agents_that_only_wait_for_each_other_are_all_stalled(team):
    team.ask("api", "lead")
    team.end_turn("api")
    team.pause()  # This keeps the reminder from setting the lead to work again.
    team.end_turn("lead")
    team.pause(False)
    assert standings(team) == {
        "lead": Standing("stalled", on=("api",), why="idle"),
        "api": Standing("stalled", on=("lead",), why="idle"),
    }


@pytest.mark.parametrize(("error", "why"), [("passing", "failed"), ("limit", "limited")])
def test_a_failing_holder_is_retried_at_doubling_gaps_and_reported_once(team, error, why):
    team.fail("api", error)
    assert (standings(team)["api"], rows(team)) == (Standing("stalled", why=why), [])
    team.go_quiet(160 * SECOND)
    assert team.agents["api"].wakes == 1 + len([10, 30, 70, 150])
    assert (alarms(team), rows(team)) == ([("notice", "api")], [("api", why)])


def test_retries_go_on_for_as_long_as_the_task_is_open(team):
    team.fail("api")
    team.go_quiet(13 * HOUR)
    wakes = team.agents["api"].wakes
    team.go_quiet(HOUR)
    assert team.agents["api"].wakes == wakes + 2


@pytest.mark.parametrize(
    ("group", "retries"), [("login", 2), ("billing", 2), ("permanent", 0), ("unknown", 3)]
)
def test_each_group_of_errors_has_its_own_retries(team, group, retries):
    team.fail("api", group)
    assert bool(rows(team)) == (group != "unknown")
    team.go_quiet(HOUR + MINUTE)
    assert team.agents["api"].wakes == 1 + retries


def test_a_limit_is_waited_out_until_two_minutes_after_it_resets(team):
    team.fail("api", "limit", resets_in=HOUR)
    team.wait(HOUR + 110 * SECOND)
    assert team.agents["api"].wakes == 1
    team.wait(20 * SECOND)
    assert team.agents["api"].wakes == 2


def test_the_asker_is_told_again_when_a_passing_failure_becomes_permanent(team):
    team.fail("api")
    team.go_quiet(MINUTE)
    team.wait(20 * SECOND)
    team.fail("api", "permanent")
    team.go_quiet(HOUR)
    assert alarms(team) == [("notice", "api")] * 2


def test_a_failed_turn_is_retried_on_waking_from_a_long_sleep(team):
    team.fail("api", "login")
    team.jump(13 * HOUR)
    team.wait(10 * SECOND)
    assert team.agents["api"].wakes == 2


def test_a_hung_holder_is_reported_to_its_asker_and_the_user_until_it_moves(team):
    team.get_stuck("api")
    team.jump(8 * HOUR)
    team.wait(HUNG_AFTER - 10 * SECOND)
    assert (standings(team)["api"], rows(team)) == (WORKING, [])
    team.go_quiet(HOUR)
    assert (alarms(team), rows(team)) == ([("notice", "api")], [("api", "hung")])
    team.unblock("api")
    assert (standings(team)["api"], rows(team)) == (WORKING, [])


def test_an_interrupted_holder_is_listed_and_is_not_sent_back_to_work(team):
    team.interrupt("api")
    assert (standings(team)["api"], rows(team)) == (IDLE, [("api", "idle")])
    team.wait(HOUR)
    assert alarms(team) == []


def test_a_blocked_holder_is_for_the_user_and_its_asker_sleeps_on(team):
    team.block("api")
    team.wait(5 * MINUTE)
    assert standings(team)["api"] == Standing("stalled", why="blocked")
    assert (stall_rules.why_stuck(team.standings(), "api"), alarms(team)) == ("blocked", [])


def test_the_asker_of_many_tasks_is_woken_once_when_their_holder_goes_offline():
    team = Team()
    for _ in range(50):
        team.give("lead", "api")
    team.leave("api")
    team.go_quiet(2 * MINUTE)
    assert standings(team) == {"api": Standing("stalled", why="offline")}
    assert (len(alarms(team)), team.agents["lead"].wakes) == (50, 1)


def test_an_open_task_is_stalled_once_all_who_could_take_it_are_idle():
    team = Team()
    team.give(HUMAN)
    team.wait(MINUTE)
    assert (standings(team), len(team.in_phase("turn"))) == ({}, 1)
    team.go_quiet(40 * SECOND)
    assert (standings(team), rows(team)) == ({ALL: IDLE}, [(ALL, "idle")])


@pytest.mark.parametrize("cause", ["background job", "the user's prompt"])
def test_what_we_cannot_see_into_works_for_half_an_hour_and_is_then_only_listed(team, cause):
    if cause == "the user's prompt":
        team.prompt("api")
    team.end_turn("api", has_background_job=cause == "background job")
    team.wait(29 * MINUTE)
    assert (standings(team)["api"], rows(team)) == (WORKING, [])
    team.wait(2 * MINUTE)
    assert (alarms(team), rows(team)) == ([], [("api", "idle")])


def test_a_result_is_out_of_reach_of_an_asker_that_is_offline(team):
    assert stall_rules.why_undeliverable(team.standings(), "lead") is None
    team.leave("lead")
    assert stall_rules.why_undeliverable(team.standings(), "lead") == "offline"


def test_a_notice_that_wakes_one_agent_of_a_long_cycle_holds_back_the_others():
    team = Team()
    team.give(HUMAN, "lead")
    for asker, holder in zip(AGENTS, (*AGENTS[1:], "lead"), strict=True):
        team.give(asker, holder)
    for _ in range(10):
        if not any(kind == "notice" for kind, _ in alarms(team)):
            team.go_quiet(10 * SECOND)
    assert [kind for kind, _ in alarms(team)].count("notice") == 1


def test_an_open_task_is_listed_on_time_after_the_clock_was_set_back():
    team = Team()
    team.say(HUMAN, [])
    team.jump(-DAY)
    team.wait(10 * SECOND)
    team.give(HUMAN)
    team.go_quiet(2 * MINUTE)
    assert rows(team) == [(ALL, "idle")]


# The oracle. It reads the simulation's own account, and never the standings.


def wants(team, name):
    """Yield who owes `name` something, since when, and whether that is a task."""
    for question in team.questions:
        if question.author == name:
            yield question.mentions[0], question.at, False
    for task in team.work.tasks:
        if task.asker == name:
            holders = {holder for head in at_the_head(team, task) for holder in head.holders}
            for holder in holders - {name}:
                yield holder, task.message.at, True


def at_the_head(team, task):
    earlier = (team.work.book.tasks[seq] for seq in task.behind)
    return [head for each in earlier for head in at_the_head(team, each)] or [task]


def downstream(team, names):
    """Return these names, and everyone on whom they depend, directly or not."""
    found = list(names)
    for name in found:
        if name != HUMAN:
            found += {other for other, _, _ in wants(team, name)} - set(found)
    return set(found)


def will_be_woken(team, name, since, path=()):
    """Say whether something that `name` asked for after `since` comes, if all who can act do so.

    An idle agent acts once it is woken in its turn. A task comes in any case, since a holder that
    stalls is reported itself, unless that holder depends on those who wait for it.
    """
    path = (*path, name)
    for other, at, is_a_task in wants(team, name):
        if at <= since or other in path:
            continue
        if other == HUMAN or (is_a_task and downstream(team, [other]).isdisjoint(path)):
            return True
        phase = team.agents[other].phase
        if phase in ("turn", "stuck", "blocked"):
            return True
        if phase == "failed" and is_retried(team.agents[other]):
            return True
        if phase == "idle" and will_be_woken(team, other, at, path):
            return True
    return False


def causes_in_the_inbox(team):
    """Return the agents that have a row, with `human` if they are asked anything, and the tasks."""
    standings = team.standings()
    stalls = stall_rules.for_the_user(standings)
    names = {name for name in AGENTS if stall_rules.why_stuck(standings, name)}
    names |= {stall.holder for stall in stalls} - {ALL}
    names |= {task.asker for task in stall_rules.crashed_askers(standings)}
    is_asked = any(not sent.step for sent in team.work.awaited_from(HUMAN))
    if is_asked or any(HUMAN in task.holders and not task.behind for task in team.work.tasks):
        names.add(HUMAN)
    return names, [stall.task for stall in stalls]


agents, anyone = st.sampled_from(AGENTS), st.sampled_from([*AGENTS, HUMAN])
picks = st.integers(0, 11)


def pick(options, index):
    return options[index % len(options)]


def someone_is(*phases):
    return precondition(lambda self: self.team.in_phase(*phases))


sends = precondition(lambda self: not self.team.is_disk_full)


class Promises(RuleBasedStateMachine):
    """Only an agent that is in a turn acts. `then_stop` has it end the turn straight afterwards."""

    def __init__(self):
        super().__init__()
        self.team = Team(self.check_alarm)

    def actor(self, index):
        return pick(self.team.in_phase("turn"), index)

    def finish(self, name, then_stop):
        if then_stop and name != HUMAN:
            self.team.end_turn(name)

    def possible_steps(self, steps):
        return [
            (who, step, task)
            for who in [*self.team.in_phase("turn"), HUMAN]
            for task in self.team.work.book.tasks.values()
            for step in steps
            if not task.objection(who, step, reopens=True)
            and (task.outcome or task.unfinished)
            and (step != "checking" or (who != HUMAN and task.is_owed_by(who)))
        ]

    def running_checks(self):
        return [
            (name, task)
            for name in self.team.in_phase("turn", "idle", "failed", "stuck", "blocked")
            for task in self.team.work.tasks
            if task.checking(name)
        ]

    def answerable(self):
        able = [*self.team.in_phase("turn"), HUMAN]
        return [question for question in self.team.questions if question.mentions[0] in able]

    @initialize(holder=agents)
    def start(self, holder):
        self.team.give(HUMAN, holder)

    @sends
    @rule(name=agents, is_a_task=st.booleans())
    def the_user_asks(self, name, is_a_task):
        (self.team.give if is_a_task else self.team.ask)(HUMAN, name)

    @someone_is("turn")
    @sends
    @rule(who=picks, to=st.lists(anyone, max_size=2), after=picks, then_stop=st.booleans())
    def give(self, who, to, after, then_stop):
        name, tasks = self.actor(who), self.team.work.tasks
        earlier = [task.message.seq for task in tasks[-1 - after % 3 :] if after > 5]
        self.team.give(name, *(other for other in to if other != name), after=earlier)
        self.finish(name, then_stop)

    @someone_is("turn")
    @sends
    @rule(who=picks, whom=picks, then_stop=st.booleans())
    def ask(self, who, whom, then_stop):
        name = self.actor(who)
        self.team.ask(name, pick([other for other in (*AGENTS, HUMAN) if other != name], whom))
        self.finish(name, then_stop)

    @precondition(answerable)
    @sends
    @rule(which=picks, then_stop=st.booleans())
    def answer(self, which, then_stop):
        question = pick(self.answerable(), which)
        self.team.answer(question)
        self.finish(question.mentions[0], then_stop)

    @precondition(lambda self: self.team.work.tasks)
    @sends
    @rule(which=picks, then_stop=st.booleans())
    def take_finish_or_drop(self, which, then_stop):
        who, step, task = pick(self.possible_steps(["done", "taken", "dropped"]), which)
        self.team.step(who, step, task.message)
        self.finish(who, then_stop)

    @precondition(lambda self: self.possible_steps(["assign"]))
    @sends
    @rule(which=picks, to=picks)
    def assign(self, which, to):
        who, step, task = pick(self.possible_steps(["assign"]), which)
        holder = pick([name for name in AGENTS if name != task.asker], to)
        self.team.step(who, step, task.message, [holder])

    @precondition(lambda self: self.possible_steps(["checking"]))
    @sends
    @rule(which=picks, then_stop=st.booleans())
    def submit(self, which, then_stop):
        who, step, task = pick(self.possible_steps(["checking"]), which)
        self.team.step(who, step, task.message)
        self.finish(who, then_stop)

    @precondition(running_checks)
    @sends
    @rule(which=picks, verdict=st.sampled_from(["final", "failed", "passed"]))
    def judge(self, which, verdict):
        name, task = pick(self.running_checks(), which)
        if verdict == "passed":
            self.team.step(name, "done", task.message, by_its_server=True)
        else:
            self.team.fail_check(name, task, verdict == "final")

    @someone_is("turn")
    @sends
    @rule(who=picks, to=st.permutations(AGENTS))
    def give_two_parts_and_queue_another(self, who, to):
        name = self.actor(who)
        first, second, third = (other for other in to if other != name)
        asked = self.team.give(name, first, second)
        self.team.give(name, third, after=asked.seq)
        if first in self.team.in_phase("turn"):
            self.team.step(first, "dropped", asked)

    @someone_is("turn")
    @rule(who=picks)
    def end_turn(self, who):
        self.team.end_turn(self.actor(who))

    @someone_is("turn")
    @rule(who=picks, group=st.sampled_from(get_args(FailureGroup)), resets=st.booleans())
    def fail(self, who, group, resets):
        self.team.fail(self.actor(who), group, HOUR if resets and group == "limit" else 0)

    @someone_is("turn")
    @rule(who=picks, at_a_prompt=st.booleans())
    def get_stuck(self, who, at_a_prompt):
        (self.team.block if at_a_prompt else self.team.get_stuck)(self.actor(who))

    @someone_is("blocked", "stuck")
    @rule(who=picks)
    def unblock(self, who):
        self.team.unblock(pick(self.team.in_phase("blocked", "stuck"), who))

    @someone_is("turn", "stuck", "idle", "failed")
    @rule(who=picks, is_restarted=st.booleans())
    def crash(self, who, is_restarted):
        name = pick(self.team.in_phase("turn", "stuck", "idle", "failed"), who)
        self.team.leave(name, "" if is_restarted else "It keeps crashing.")
        if is_restarted:
            self.team.come_back(name)

    @rule(span=st.sampled_from([HOUR, 13 * HOUR, -MINUTE, -DAY]))
    def sleep_or_set_the_clock(self, span):
        self.team.jump(span)
        self.team.wait(10 * SECOND)

    @rule(which=picks)
    def fill_or_free_the_disk(self, which):
        self.team.is_disk_full = which > 7

    @rule(name=agents)
    def leave_or_come_back(self, name):
        is_offline = name in self.team.in_phase("offline")
        (self.team.come_back if is_offline else self.team.leave)(name)

    @rule(which=picks)
    def pause_or_resume(self, which):
        self.team.pause(which > 7)

    @rule(seconds=st.sampled_from([10, 40]))
    def wait(self, seconds):
        self.team.wait(seconds * SECOND)

    @invariant()
    def the_open_work_can_be_built_again_from_what_the_index_keeps(self):
        work, again = self.team.work, OpenWork(self.team.work.keep())
        assert (again.tasks, again.book.undecided()) == (work.tasks, work.book.undecided())

    # No silent stall.

    @precondition(lambda self: not self.team.is_paused)
    @rule()
    def all_go_quiet_and_every_task_leads_to_a_row(self):
        team = self.team
        # A check ends by its timeout, if not before.
        for name, task in self.running_checks():
            team.fail_check(name, task, is_final=False)
        # While a clock that was set back repeats a time, `AwakeTime` takes that time for a new one.
        if 0 < (repeats := team.latest - team.now) <= 10 * MINUTE:
            team.go_quiet(repeats)
        team.go_quiet(HUNG_AFTER + MINUTE if team.in_phase("stuck") else 2 * MINUTE)
        names, listed = causes_in_the_inbox(team)
        heads = [(t.asker, head) for t in team.work.tasks for head in at_the_head(team, t)]
        names |= {asker for asker, head in heads if head in listed and not head.holders} - {HUMAN}
        assert names.issuperset(team.in_phase("stuck", "blocked", "failed")), "a silent stall"
        for asker, head in heads:
            assert asker in (HUMAN, *names) or not team.agents[asker].not_restarted, (
                "a silent stall"
            )
            assert head in listed or names & downstream(team, head.holders), "a silent stall"

    def teardown(self):
        self.team.pause(False)
        self.all_go_quiet_and_every_task_leads_to_a_row()

    # No false alarm, and a stall is cheap.

    @invariant()
    def every_row_is_about_a_real_stall(self):
        standings = self.team.standings()
        for stall in stall_rules.for_the_user(standings):
            self.check_is_real(stall)
        for name in AGENTS:
            if why := stall_rules.why_stuck(standings, name):
                self.check_its_cause(name, why)

    def check_its_cause(self, name, why):
        team, agent = self.team, self.team.agents[name]
        assert agent.phase == {"limited": "failed", "hung": "stuck"}.get(why, why), "a false alarm"
        if why == "hung":
            assert team.awake - agent.progress.awake >= HUNG_AFTER, "an early alarm"
        if agent.phase == "failed" and not needs_the_user(agent):
            # A stall may be reported 5 s early, together with another.
            assert team.awake - agent.failing_from >= 25 * SECOND, "an early alarm"

    def check_is_real(self, stall):
        team, task = self.team, stall.task
        assert not team.is_paused, "a false alarm"
        if stall.why == "gave_up":
            gave_up = [m for m, _ in task.steps if (m.author, m.step) == (stall.holder, "dropped")]
            assert gave_up and any(t.behind for t in team.work.book.later(task)), "a false alarm"
            return
        assert not task.behind, "a false alarm"
        if stall.why == "check":
            assert team.agents[stall.holder].phase != "turn", "a false alarm"
            assert any(m.extra.get("final") for m, _ in task.steps), "a false alarm"
            return
        assert stall.why != "idle" or not task.checking(stall.holder), "a false alarm"
        if stall.holder == ALL:
            assert set(team.in_phase("turn")) <= {task.asker}, "a false alarm"
            unasked = {n for n in team.in_phase("idle") if task.message in team.agents[n].unread}
            assert team.is_disk_full or not unasked, "a false alarm"
            return
        self.check_its_cause(stall.holder, stall.why)
        if stall.why == "idle":
            given_at = task.given_by[stall.holder].at
            assert not will_be_woken(team, stall.holder, given_at), "a false alarm"

    def check_alarm(self, kind, stall):
        self.check_is_real(stall)
        alarm = self.team.alarm_for(kind, stall)
        assert alarm not in self.team.alarms, f"a second {kind}"
        if kind == "notice" and stall.holder != ALL:
            assert stall.why != "blocked", "the asker cannot help"
            was_reminded = evolve(alarm, kind="reminder") in self.team.alarms
            assert was_reminded or stall.why != "idle", "a notice before the reminder"


TestPromises = Promises.TestCase
TestPromises.settings = settings(max_examples=200, stateful_step_count=30)
