"""An agent's states, and the rules that decide which one it is in.

    working   It is in a turn, or was sent a wake-up in the last 30 s that should start one.
    hung      It is in a turn that has shown no sign of life for `hung_after` (`progress.py`).
    idle      It is between turns.
    blocked   It needs the user: a dialog is open, or the session is suspended or needs a restart.
    failed    Its last turn ended in an error. `failure.py` says whether and when it is retried.
    limited   As `failed`, but the error was a usage limit or a billing error.
    offline   No process holds its name's lock.

The agent's own server keeps an `ActivityRecord`, whose methods are the events: hooks (or polling),
tool calls and wake-ups. The host's status file, if any, overrides the recorded state, which gives
an `Activity` (`activity.py`). `derive_state` turns both into the `AgentState` that all rules use.
`agent_states.py` adds the offline, suspended, needs-restart and remote cases.

An agent is unobservable in two cases. It is then presumed to be working for 30 minutes
after its last sign of life:

- The host reports nothing, or has stopped answering. It shows as `working`, and later `idle`.
- It is `idle`, but has a background job, or the user began or interrupted its last turn.
"""

from typing import Literal

from attrs import evolve, field, frozen

from agent_rooms.common.awake_time import AwakeTime
from agent_rooms.common.convert import RARE
from agent_rooms.common.text import ending, one_line
from agent_rooms.common.times import MINUTE, SECOND
from agent_rooms.session.failure import AFTER_A_RESET, Failure
from agent_rooms.session.views import Activity

PRESUME_WORKING_FOR = 30 * MINUTE
# A wake-up that has started no turn after this long was dropped by the host.
WAKE_UP_TIMEOUT = 30 * SECOND
# A turn that still calls tools after this long has got over the failures before it.
RECOVERED_AFTER = 5 * MINUTE
MAX_LAST_WORDS = 300


@frozen
class ToolCall:
    tool: str
    # Its command or main argument, if known.
    argument: str
    since: int


@frozen
class Hang:
    # The turn's last sign of life, and the call that it is in, if any.
    since: int
    call: ToolCall | None = None


@frozen
class MessageAddress:
    room: str
    seq: int
    # A room that has been cleared uses a `seq` again.
    at: int


@frozen(kw_only=True)
class ActivityRecord:
    """`activity/<name>.json`. A time of 0 means that the event has not happened."""

    pid: int
    # `working`, `idle`, `blocked` or `limited`, or None if the host has reported nothing.
    state: str | None = None
    since: int = 0
    # When its last turn began. A dialog changes `since`, but not this.
    turn_since: int = field(default=0, metadata=RARE)
    status_file: str = field(default="", metadata={"key": "witness"})
    # The time of the last edit of each recently edited file.
    edits: dict[str, int] = field(factory=dict)
    # For a host without hooks: whether polling is still running, and sure of a turn.
    polled: bool | None = field(default=None, metadata=RARE)
    # Its last sign of life.
    alive_at: int = 0
    # When a wake-up was sent that has not started a turn yet.
    woken_at: int = 0
    # The mention that it was last woken for, until a turn ends without an error.
    woken_for: MessageAddress | None = None
    # Whether its previous session ended before that, and it has not been woken since.
    was_cut_off: bool = False
    # When it last got new input. Each of its stalls starts afresh from then.
    news_at: int = 0
    # The keys of the tasks that it has been reminded of since then.
    reminded: tuple[str, ...] = ()
    # Whether the user began its last turn, in its own terminal.
    begun_by_user: bool = field(default=False, metadata={"key": "begun_by_person"})
    was_interrupted: bool = False
    has_background_job: bool = False
    # The end of the model's last message, which usually says why it stopped.
    last_words: str = ""
    # What a dialog is about: the command that it wants to run, its question, or its last error.
    asks: str = ""
    # Why its turns fail, since when, how many have failed in a row, and how many as `unknown`.
    failure: Failure | None = field(default=None, metadata={"key": "error"})
    failing_since: int = 0
    failures: int = 0
    unknown_failures: int = 0

    def in_state(self, state: str | None, now: int) -> "ActivityRecord":
        if state == self.state:
            return self
        began = self.turn_since if self.state in ("working", "blocked") else now
        return evolve(
            self, state=state, since=now, turn_since=began, asks="", was_interrupted=False
        )

    def for_the_next_session(self, pid: int, status_file: str, now: int) -> "ActivityRecord":
        """Return the first record of the session that takes the name over."""
        was_cut_off = self.woken_for is not None and (self.state is not None or self.was_cut_off)
        return ActivityRecord(
            pid=pid,
            status_file=status_file,
            alive_at=now,
            news_at=now,
            woken_for=self.woken_for if was_cut_off else None,
            was_cut_off=was_cut_off,
        )

    def note_activity(self, now: int) -> "ActivityRecord":
        """Update `alive_at` at most once a minute, so that the file is seldom rewritten."""
        return self if abs(now - self.alive_at) < MINUTE else evolve(self, alive_at=now)

    def got_news(self, now: int) -> "ActivityRecord":
        return evolve(self, news_at=now, reminded=())

    def woken(self, now: int, mention: MessageAddress | None = None) -> "ActivityRecord":
        woken = evolve(self, woken_at=now, alive_at=now, woken_for=mention or self.woken_for)
        return evolve(woken, begun_by_user=False, was_interrupted=False, was_cut_off=False)

    def reminded_of(self, keys: list[str]) -> "ActivityRecord":
        return evolve(self, reminded=tuple(dict.fromkeys([*self.reminded, *keys])))

    def turn_began(self, now: int, *, by_user: bool) -> "ActivityRecord":
        began = evolve(
            self, alive_at=now, begun_by_user=by_user, has_background_job=False, last_words=""
        )
        return (began.got_news(now) if by_user else began).in_state("working", now)

    def blocked(self, now: int, asks: str) -> "ActivityRecord":
        shown = one_line(asks, MAX_LAST_WORDS)
        return evolve(self.in_state("blocked", now), since=now, alive_at=now, asks=shown)

    def model_answered(self, now: int) -> "ActivityRecord":
        """Clear any failure: a tool call shows that the model's requests work again.

        The counts stay for a while. Otherwise a turn that always fails after its first call would
        be retried every 10 s for ever, and never be reported.
        """
        if not (self.failure or self.failures):
            return self.note_activity(now)
        has_recovered = self.state == "working" and now - self.since > RECOVERED_AFTER
        answered = self._recovered() if has_recovered else evolve(self, failure=None)
        return answered.note_activity(now)

    def _recovered(self) -> "ActivityRecord":
        return evolve(self, failure=None, failing_since=0, failures=0, unknown_failures=0)

    def turn_ended(
        self, now: int, *, last_words: str, has_background_job: bool, has_pending_wake_up: bool
    ) -> "ActivityRecord":
        """`has_pending_wake_up` means that the host holds a post that this turn did not consume."""
        return evolve(
            self._recovered(),
            state="idle",
            asks="",
            since=now,
            alive_at=now,
            woken_at=now if has_pending_wake_up else 0,
            woken_for=self.woken_for if has_pending_wake_up or self.was_cut_off else None,
            was_interrupted=False,
            has_background_job=has_background_job,
            last_words=ending(last_words, MAX_LAST_WORDS),
        )

    def interrupted(self, now: int, *, has_pending_wake_up: bool = False) -> "ActivityRecord":
        """Record that the user has ended the turn, with Esc."""
        ended = self.turn_ended(
            now,
            last_words="",
            has_background_job=self.has_background_job,
            has_pending_wake_up=has_pending_wake_up,
        )
        return evolve(ended, was_interrupted=True)

    def turn_failed(self, now: int, failure: Failure) -> "ActivityRecord":
        # A retry that got somewhere earns another 30 s before a report, but only twice.
        is_still_failing = self.failure is not None or self.failures > 2
        return evolve(
            self.failure_changed(now, failure),
            failing_since=self.failing_since if is_still_failing else now,
            failures=self.failures + 1,
            unknown_failures=self.unknown_failures + (failure.group == "unknown"),
        )

    def failure_changed(self, now: int, failure: Failure) -> "ActivityRecord":
        return evolve(
            self.in_state("limited" if failure.is_about_quota else "idle", now),
            since=now,
            alive_at=now,
            woken_at=0,
            failure=failure,
            asks=one_line(str(failure), MAX_LAST_WORDS),
        )

    def retry_in(self, time: AwakeTime) -> int | None:
        """Return the time until a failed turn is tried again, or None if it is not."""
        if self.failure is None:
            return None
        if (gap := self.failure.retry_gap(self.failures, self.unknown_failures)) is None:
            return None
        # Sleep counts here: whatever made the turn fail has had that time to pass.
        last_try = max(self.since, self.woken_at)
        left = gap - max(time.since(last_try), time.now - last_try)
        return max(left, self.failure.resets_at + AFTER_A_RESET - time.now)


Doing = Literal["working", "hung", "idle", "blocked", "failed", "limited", "offline"]
# The states in which a live agent's turn cannot go on.
STUCK = ("hung", "blocked", "failed", "limited")


@frozen(kw_only=True)
class AgentState:
    doing: Doing
    since: int = 0
    # Whether it is unobservable. If so, its asker is not told of a stall, and it is reminded
    # only of a task that it has never been shown.
    is_unobservable: bool = field(default=False, metadata={"key": "is_out_of_sight"})
    is_presumed_working: bool = False
    # Whether the user interrupted its last turn, and it has no background job that would wake it.
    was_interrupted: bool = False
    can_be_woken: bool = True
    is_being_retried: bool = False
    news_at: int = 0
    reminded: tuple[str, ...] = ()
    last_words: str = ""
    failure: Failure | None = field(default=None, metadata={"key": "error"})
    # For a hung agent: the tool call that it is in, if any.
    call: ToolCall | None = None
    # For an offline agent whose host crashed: why it was not restarted.
    not_restarted: str = ""
    # Whether its host was run again, and waits for the user in its window.
    restart_is_waiting: bool = field(default=False, metadata=RARE)
    # For a remote agent that shows as offline: why this machine's link is down, if it is.
    link_problem: str = ""
    # The rooms that it has joined, and those of them in which its chain is stopped.
    rooms: tuple[str, ...] = ()
    stopped_in: tuple[str, ...] = ()
    # When its name came from another repository. Tasks from before that are not its own.
    moved: int = 0
    # What its host last reported, before any presumption, or None if the host reports nothing.
    reported: Activity | None = None
    has_background_job: bool = False

    @property
    def is_in_a_turn(self) -> bool:
        """Whether its host says so, as opposed to a wake-up on its way or a presumption."""
        return self.reported is not None and self.reported.state == "working" and self.reported.sure

    @property
    def works(self) -> bool:
        return self.doing == "working" or (self.doing == "idle" and self.is_presumed_working)


def derive_state(
    record: ActivityRecord,
    shown: Activity | None,
    hang: Hang | None,
    time: AwakeTime,
    *,
    can_be_woken: bool,
) -> AgentState:
    """Return a live agent's state. `shown` comes from `activity.reported_activity`."""
    state, since = (shown.state, shown.since) if shown else (None, record.alive_at)
    is_recent = min(time.since(record.alive_at), time.since(since)) < PRESUME_WORKING_FOR
    is_about_to_start = record.woken_at >= since and time.since(record.woken_at) < WAKE_UP_TIMEOUT
    # The status file shows that a turn has ended, although no hook said so.
    is_unreported = record.state in ("working", "blocked")
    was_interrupted = record.was_interrupted or (is_unreported and since >= record.since)
    has_job = record.has_background_job or (shown is not None and shown.has_background_job)
    is_unobservable = False
    doing: Doing = "idle"
    if state == "blocked":
        doing = "blocked"
    elif hang:
        doing, since = "hung", hang.since
    elif is_about_to_start or (shown and shown.state == "working" and shown.sure):
        doing = "working"
    elif state in (None, "working"):
        doing, is_unobservable = "working" if is_recent else "idle", True
    elif state == "limited" or (record.failure and not is_unreported):
        doing, since = "limited" if state == "limited" else "failed", record.failing_since or since
    else:
        is_unobservable = has_job or record.begun_by_user or was_interrupted or is_unreported
    return AgentState(
        doing=doing,
        since=since,
        is_unobservable=is_unobservable,
        is_presumed_working=is_unobservable and is_recent,
        was_interrupted=was_interrupted and state == doing == "idle" and not has_job,
        can_be_woken=can_be_woken,
        is_being_retried=can_be_woken and record.retry_in(time) is not None,
        news_at=record.news_at,
        reminded=record.reminded,
        last_words=record.last_words,
        failure=record.failure,
        call=hang.call if hang else None,
        reported=shown,
        has_background_job=has_job,
    )
