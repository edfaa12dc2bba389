"""A simulated team in one room, on clocks that the test moves.

It plays the hosts and the servers around the pure modules: it delivers messages, keeps each agent's
activity record, and reminds, retries and tells as `stall_rules` says. It also records what is
true (`Agent.phase`, `Team.questions`), so that a test can judge what the rules conclude.
"""

from attrs import Factory, define, evolve, frozen

from agent_rooms.common.awake_time import AwakeTime
from agent_rooms.common.times import DAY, MINUTE, SECOND, iso
from agent_rooms.delivery.waking import Recipient, news_for
from agent_rooms.messages.message import TASK_FORMAT
from agent_rooms.messages.names import ALL, HUMAN
from agent_rooms.session.agent_state import ActivityRecord, AgentState, derive_state
from agent_rooms.session.failure import Failure
from agent_rooms.session.progress import Progress
from agent_rooms.session.views import Activity
from agent_rooms.supervisor import stall_rules
from agent_rooms.supervisor.due import State, what_is_due
from agent_rooms.tasks import crossed_steps, offers
from agent_rooms.tasks.open_work import OpenWork
from agent_rooms.tasks.standings import Facts, Standings, request_in
from tests.support import message

AGENTS = ("lead", "api", "web", "db")
TICK = 10 * SECOND
HUNG_AFTER = 2 * MINUTE


@define
class Agent:
    name: str
    record: ActivityRecord
    # `turn`, `stuck` in a command, `idle`, `failed`, `blocked` or `offline`.
    phase: str = "idle"
    progress: Progress | None = None
    # Why its turns fail, how many have failed in a row, and the awake time of the first.
    error: Failure | None = None
    errors: int = 0
    unknown_errors: int = 0
    failing_from: int = 0
    # Set if it crashed too often to be restarted.
    not_restarted: str = ""
    unread: list = Factory(list)
    # How many times something new has reached it, and how many times it has been woken.
    news: int = 0
    wakes: int = 0


@frozen
class Alarm:
    """A `reminder` or a `notice`. `news` is the holder's count of news at the time."""

    kind: str
    task: int
    holder: str
    news: int
    # Which hang, or whether a failure needs the user. Each is a stall of its own.
    phase: object = None


class Team:
    def __init__(self, check_alarm=lambda kind, stall: None):
        self.now, self.awake = 30 * DAY, DAY
        self.last_beat = AwakeTime(self.now, self.awake)
        # The latest time that the wall clock had shown before any of its jumps.
        self.latest = 0
        self.is_disk_full = False
        self.work = OpenWork()
        self.messages = {}
        self.is_paused = False
        self.agents = {name: Agent(name, self._new_record()) for name in AGENTS}
        # The questions whose askers have had no word from the one they asked.
        self.questions = []
        self.alarms = []
        self.offers = {}
        self.first_seen = {}
        self._check_alarm = check_alarm

    # What agents and the user say.

    def give(self, asker, *holders, after=None):
        extra = {"task": "new", "after": after, "format": TASK_FORMAT}
        return self.say(asker, holders or (ALL,), extra=extra)

    def ask(self, asker, name):
        question = self.say(asker, [name], "Which one?")
        self.questions.append(question)
        return question

    def answer(self, question):
        self.say(question.mentions[0], [question.author], "That one.", reply_to=question.seq)

    def step(self, who, step, asked, holders=(), by_its_server=False):
        task = self.work.book.tasks[asked.seq]
        book, is_quiet = self.work.book, step in ("taken", "checking")
        names = [] if is_quiet else book.concerned_by(task, who, step)
        if step == "assign" and task.missing:
            holders = list(dict.fromkeys([*holders, *task.holders]))
        extra = {"task": step, "holders": len(holders), "format": TASK_FORMAT}
        if step == "assign" and not task.unfinished:
            started = [t.message.at for t in book.later(task) if t.holders and not t.behind]
            extra |= {"reopens": True, "started": started}
        unqueued = [each.message.seq for each in book.later(task) if not each.behind]
        sent = self.say(
            who, [*holders, *names], by_its_server=by_its_server, reply_to=asked.seq, extra=extra
        )
        for later in (book.tasks[seq] for seq in unqueued if book.tasks[seq].behind):
            draft = crossed_steps.requeued(later, sent, later.holders or [ALL])
            self.say("script", draft.mentions, reply_to=draft.reply_to, extra=draft.extra)

    def fail_check(self, name, task, is_final):
        extra = {"task": "failed", "notice": "check", "checked": task.checking(name).at}
        names = [name, task.asker] if is_final else [name]
        self.say("script", names, reply_to=task.message.seq, extra=extra | {"final": is_final})

    def say(self, who, names, text="Here.", by_its_server=False, **fields):
        self._pass(1)
        # The hub keeps a room's times in order, even if the clock has been set back.
        at = max(self.now, self.messages[len(self.messages)].at + 1 if self.messages else 0)
        kind = who if who in (HUMAN, "script") else "agent"
        names = tuple(name for name in dict.fromkeys(names) if name != who)
        seq = len(self.messages) + 1
        fields["ts"] = iso(self.now)
        sent = message(who, text, at=at, seq=seq, kind=kind, mentions=names, **fields)
        self.messages[seq] = sent
        self.work.add(sent)
        # A reply answers one question. Any other word to an asker answers all of theirs.
        to_it = [q for q in self.questions if q.mentions[0] == who and q.author in names]
        if who == HUMAN and sent.step == "assign":  # That mentions the asker, but is not to it.
            to_it = []
        answered = [q for q in to_it if q.seq == sent.reply_to] or to_it
        self.questions = [q for q in self.questions if q not in answered]
        for agent in self.agents.values():
            if agent.name == who and not by_its_server:
                agent.record = agent.record.model_answered(self.now)
                # One call in a turn that then fails again does not end a run of failures.
                agent.error, agent.errors = None, agent.errors if agent.record.failures else 0
            elif sent.is_for(agent.name):
                agent.unread.append(sent)
        self._deliver()
        return sent

    def pause(self, is_paused=True):
        self.is_paused = is_paused
        self._deliver()

    # What happens in a host.

    def prompt(self, name):
        agent = self.agents[name]
        agent.phase, agent.news = "turn", agent.news + 1
        agent.record = agent.record.turn_began(self.now, by_user=True)
        self._moved(agent)

    def end_turn(self, name, has_background_job=False):
        """End a turn, unless the `Stop` hook keeps it going with a reminder."""
        agent = self.agents[name]
        agent.phase, agent.error, agent.errors = "idle", None, 0
        agent.record = agent.record.turn_ended(
            self.now,
            last_words="Bye.",
            has_background_job=has_background_job,
            has_pending_wake_up=False,
        )
        self._deliver()
        self._remind(agent, self.standings())

    def fail(self, name, group="passing", resets_in=0):
        agent = self.agents[name]
        agent.error = Failure(
            group, "error", "The host's words.", resets_in and self.now + resets_in
        )
        agent.failing_from = agent.failing_from if agent.errors else self.awake
        agent.unknown_errors = (agent.unknown_errors if agent.errors else 0) + (group == "unknown")
        agent.errors += 1
        agent.phase, agent.record = "failed", agent.record.turn_failed(self.now, agent.error)
        self._deliver()

    def interrupt(self, name):
        agent = self.agents[name]
        agent.phase, agent.record = "idle", agent.record.interrupted(self.now)

    def get_stuck(self, name):
        self._moved(self.agents[name])
        self.agents[name].phase = "stuck"

    def block(self, name):
        agent = self.agents[name]
        agent.phase, agent.record = "blocked", agent.record.in_state("blocked", self.now)

    def unblock(self, name):
        """The user answers its prompt, or its command ends."""
        agent = self.agents[name]
        agent.phase, agent.record = "turn", agent.record.in_state("working", self.now)
        self._moved(agent)

    def leave(self, name, not_restarted=""):
        agent = self.agents[name]
        agent.phase, agent.not_restarted = "offline", not_restarted

    def come_back(self, name):
        agent = self.agents[name]
        agent.phase, agent.record = "idle", self._new_record()
        agent.error, agent.errors, agent.not_restarted = None, 0, ""
        agent.news += 1
        self._deliver()

    def in_phase(self, *phases):
        return [name for name, agent in self.agents.items() if agent.phase in phases]

    def jump(self, span):
        """Move only the wall clock, as sleep does, or setting the time."""
        self.latest = max(self.latest, self.now)
        self.now += span

    @property
    def time(self):
        return self.last_beat.later(self.now, self.awake)

    # What the servers do.

    def wait(self, span):
        """Let time pass. Whoever is in a turn, or is woken meanwhile, stays in that turn."""
        for _ in range(span // TICK):
            self._pass(TICK // 2)
            self.last_beat = self.time
            self._pass(TICK // 2)
            self.last_beat = self.time
            for name in self.in_phase("turn"):
                self._moved(self.agents[name])
            standings = self.standings()
            for name in self.in_phase("turn", "stuck", "idle", "failed", "blocked"):
                for duty in (self._remind, self._retry):
                    if duty(self.agents[name], standings):
                        standings = self.standings()
            self._supervise(standings)

    def go_quiet(self, span):
        """Let time pass while nobody says anything. Turns end at once, or fail if the last did."""
        for _ in range(span // TICK):
            self._end_all_turns()
            self.wait(TICK)
        self._end_all_turns()

    def standings(self):
        awaited = [(m, name) for name in self.work.awaiting for m in self.work.awaited_from(name)]
        awaited += ((self.messages[each.seq], each.name) for each in self.work.mentions)
        mentions = [
            request_in(sent, name, self.messages.get(sent.reply_to))
            for sent, name in awaited
            if sent.kind == "agent"
        ]
        facts = Facts(
            time=self.time,
            is_disk_full=self.is_disk_full,
            notices_to=lambda asked: [m for m in self.messages.values() if m.is_notice],
            tasks=self.work.tasks,
            mentions=list(filter(None, mentions)),
            agents={name: self._state(agent) for name, agent in self.agents.items()},
            is_held=lambda sent: self.is_paused,
            undecided=self.work.book.undecided(),
            offers=self.offers,
            is_new_to=lambda name, sent: sent in self.agents[name].unread,
        )
        return Standings(facts)

    def _pass(self, span):
        self.now, self.awake = self.now + span, self.awake + span

    def _moved(self, agent):
        agent.progress = Progress(pid=1, at=self.now, awake=self.awake)

    def _new_record(self):
        now = self.now
        return ActivityRecord(pid=1, state="idle", since=now, alive_at=now, news_at=now)

    def _state(self, agent):
        record = agent.record
        if agent.phase == "offline":
            return AgentState(
                doing="offline", news_at=record.news_at, not_restarted=agent.not_restarted
            )
        shown = Activity(record.state, record.since, sure=True)
        is_in_a_turn = record.state == "working"
        hang = agent.progress.hang(self.time, HUNG_AFTER, iter(())) if is_in_a_turn else None
        state = derive_state(record, shown, hang, self.time, can_be_woken=True)
        return evolve(state, rooms=("general",))

    def _end_all_turns(self):
        for _ in range(100):
            if not (names := self.in_phase("turn")):
                return
            if error := self.agents[names[0]].error:
                self.fail(names[0], error.group)
            else:
                self.end_turn(names[0])
        raise AssertionError(f"{names} are woken again and again")

    def _deliver(self):
        for name in [] if self.is_paused else self.in_phase("idle", "failed"):
            agent = self.agents[name]
            urgencies = [(sent, self._urgency(sent, name)) for sent in agent.unread]
            if due := [sent for sent, urgency in urgencies if urgency == "now"]:
                agent.unread = [sent for sent, urgency in urgencies if urgency == "withheld"]
                self._wake(agent)
                if not all(sent.is_notice and not sent.step for sent in due):
                    agent.record, agent.news = agent.record.got_news(self.now), agent.news + 1

    def _urgency(self, sent, name):
        handed_out = [task for task in self.work.tasks if task.asker == name]

        def has_an_offer_of(task):
            return any(offer.name == name for offer in offers.made_of(task, self.offers))

        def was_pushed(earlier):
            return earlier not in self.agents[name].unread

        to = Recipient(name, lambda: False, lambda: handed_out, has_an_offer_of, was_pushed)
        return news_for(sent, to, self.work.book).urgency

    def _wake(self, agent):
        self._pass(1)
        agent.record = agent.record.woken(self.now)
        self._pass(1)
        agent.record = agent.record.turn_began(self.now, by_user=False)
        self._moved(agent)
        agent.phase, agent.wakes = "turn", agent.wakes + 1

    def _remind(self, agent, standings):
        if stalls := stall_rules.to_remind_of(standings, agent.name):
            self._raise("reminder", stalls)
            agent.record = agent.record.reminded_of([stall.task.key for stall in stalls])
            self._wake(agent)
        return bool(stalls)

    def _retry(self, agent, standings):
        is_time = (left := agent.record.retry_in(self.time)) is not None and left <= 0
        if is_due := bool(is_time and stall_rules.to_retry_for(standings, agent.name, None)):
            assert agent.phase == "failed" and is_retried(agent), "a useless retry"
            assert self.now >= agent.error.resets_at, "a retry before the limit resets"
            self._wake(agent)
        return is_due

    def _offer(self, facts):
        chosen = offers.next_offers(facts)
        for task in (task for task in facts.tasks if task.key in chosen):
            made = self.offers.setdefault(offers.key_of(task), [])
            made.append(offers.Offer(chosen[task.key], self.now))
        self._deliver()
        return bool(chosen)

    def _supervise(self, standings):
        if not self.is_disk_full and self._offer(standings.facts):
            standings = self.standings()
        due = what_is_due(State(standings=standings), self.first_seen)
        self.first_seen = due.first_seen
        for draft, _ in [] if self.is_disk_full else due.notices:
            listed = draft.extra["stalls"]
            self._raise("notice", [s for s in stall_rules.stalls(standings) if s.digest in listed])
            self.say("script", draft.mentions, extra=draft.extra)

    def _raise(self, kind, stalls):
        for stall in stalls:
            self._check_alarm(kind, stall)
            self.alarms.append(self.alarm_for(kind, stall))

    def alarm_for(self, kind, stall):
        if (agent := self.agents.get(stall.holder)) is None:
            return Alarm(kind, stall.task.message.seq, ALL, 0)
        phase = agent.progress.awake if agent.phase == "stuck" else None
        if agent.phase == "failed" and needs_the_user(agent):
            phase = "for good"
        return Alarm(kind, stall.task.message.seq, stall.holder, agent.news, phase)


def is_retried(agent):
    group = agent.error.group
    return group != "permanent" and (group != "unknown" or agent.unknown_errors <= 3)


def needs_the_user(agent):
    return agent.error.group in ("login", "billing") or not is_retried(agent)
