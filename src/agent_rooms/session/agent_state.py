"""An agent's states, and the rules that decide which one it is in.

    working   It is in a turn, or was sent a wake-up in the last 30 s that should start one.
    idle      It is between turns.
    blocked   It needs the user: a dialog is open, or the session is suspended or needs a restart.
    failed    Its last turn ended in an error. If it has work and can be woken, it is retried after
              10 s, then at doubling intervals of up to 30 minutes, for 12 hours.
    limited   As `failed`, but the error was a rate limit or a billing error.
    offline   No process holds its name's lock.

The agent's own server keeps an `ActivityRecord`, whose methods are the events: hooks (or polling),
tool calls and wake-ups. The host's status file, if any, overrides the recorded state, which gives
an `Activity` (`activity.py`). `derive_state` turns both into the `AgentState` that all rules use.
`agent_states.py` adds the offline, suspended, needs-restart and remote cases.

An agent is unobservable in two cases. It is then presumed to be working for 30 minutes
after its last sign of life:

- The host reports nothing, or an unconfirmed `working`. It shows as `working`, and later `idle`.
- It is `idle`, but has a background job, or the user began or interrupted its last turn.
"""

from typing import Literal

from attrs import evolve, field, frozen

from agent_rooms.common.awake_time import AwakeTime
from agent_rooms.common.convert import RARE
from agent_rooms.common.text import ending, one_line
from agent_rooms.common.times import HOUR, MINUTE, SECOND
from agent_rooms.session.views import Activity

PRESUME_WORKING_FOR = 30 * MINUTE
# A wake-up that has started no turn after this long was dropped by the host.
WAKE_UP_TIMEOUT = 30 * SECOND
FIRST_RETRY, LONGEST_RETRY_GAP, RETRY_FOR = 10 * SECOND, 30 * MINUTE, 12 * HOUR
MAX_LAST_WORDS = 300

_OUT_OF_QUOTA = ("rate_limit", "billing_error")


@frozen(kw_only=True)
class ActivityRecord:
    """`activity/<name>.json`. A time of 0 means that the event has not happened."""

    pid: int
    # `working`, `idle`, `blocked` or `limited`, or None if the host has reported nothing.
    state: str | None = None
    since: int = 0
    status_file: str = field(default="", metadata={"key": "witness"})
    # The time of the last edit of each recently edited file.
    edits: dict[str, int] = field(factory=dict)
    # For a host without hooks: whether polling is still running.
    polled: bool | None = field(default=None, metadata=RARE)
    # Its last sign of life.
    alive_at: int = 0
    # When a wake-up was sent that has not started a turn yet.
    woken_at: int = 0
    # When it last got new input. Each of its stalls starts afresh from then.
    news_at: int = 0
    # The keys of the tasks that it has been reminded of since then.
    reminded: tuple[str, ...] = ()
    # Whether the user began its last turn, in its own terminal.
    begun_by_user: bool = field(default=False, metadata={"key": "begun_by_person"})
    has_background_job: bool = False
    # The end of the model's last message, which usually says why it stopped.
    last_words: str = ""
    # While it is blocked: the command that it wants to run, or the question that it asks.
    asks: str = ""
    # Why its turns fail, since when, and how many have failed in a row.
    failure: str = ""
    failing_since: int = 0
    failures: int = 0

    def in_state(self, state: str | None, now: int) -> "ActivityRecord":
        return self if state == self.state else evolve(self, state=state, since=now, asks="")

    def note_activity(self, now: int) -> "ActivityRecord":
        """Update `alive_at` at most once a minute, so that the file is seldom rewritten."""
        return self if abs(now - self.alive_at) < MINUTE else evolve(self, alive_at=now)

    def got_news(self, now: int) -> "ActivityRecord":
        return evolve(self, news_at=now, reminded=())

    def woken(self, now: int) -> "ActivityRecord":
        return evolve(self, woken_at=now, alive_at=now, begun_by_user=False)

    def reminded_of(self, keys: list[str]) -> "ActivityRecord":
        return evolve(self, reminded=tuple(dict.fromkeys([*self.reminded, *keys])))

    def turn_began(self, now: int, *, by_user: bool) -> "ActivityRecord":
        began = evolve(
            self, alive_at=now, begun_by_user=by_user, has_background_job=False, last_words=""
        )
        return (began.got_news(now) if by_user else began).in_state("working", now)

    def blocked(self, now: int, asks: str) -> "ActivityRecord":
        shown = one_line(asks, MAX_LAST_WORDS)
        return evolve(self, state="blocked", since=now, alive_at=now, asks=shown)

    def model_answered(self, now: int) -> "ActivityRecord":
        """Clear any failure: a tool call shows that the model's requests work again."""
        recovered = evolve(self, failure="", failing_since=0, failures=0) if self.failures else self
        return recovered.note_activity(now)

    def turn_ended(
        self, now: int, *, last_words: str, has_background_job: bool, has_pending_wake_up: bool
    ) -> "ActivityRecord":
        """`has_pending_wake_up` means that the host holds a post that this turn did not consume."""
        return evolve(
            self.model_answered(now),
            state="idle",
            asks="",
            since=now,
            alive_at=now,
            woken_at=now if has_pending_wake_up else 0,
            has_background_job=has_background_job,
            last_words=ending(last_words, MAX_LAST_WORDS),
        )

    def turn_failed(self, now: int, why: str) -> "ActivityRecord":
        return evolve(
            self,
            state="limited" if why in _OUT_OF_QUOTA else "idle",
            since=now,
            alive_at=now,
            woken_at=0,
            failure=one_line(why, 60) or "unknown",
            failing_since=self.failing_since or now,
            failures=self.failures + 1,
        )

    def retry_in(self, time: AwakeTime) -> int:
        gap: int = FIRST_RETRY * 2 ** min(max(self.failures - 1, 0), 20)
        waited = min(time.since(self.since), time.since(self.woken_at))
        return min(gap, LONGEST_RETRY_GAP) - waited


Doing = Literal["working", "idle", "blocked", "failed", "limited", "offline"]


@frozen(kw_only=True)
class AgentState:
    doing: Doing
    since: int = 0
    # Whether it is unobservable. If so, its asker is not told of a stall, and it is reminded
    # only of a task that it has never been shown.
    is_unobservable: bool = field(default=False, metadata={"key": "is_out_of_sight"})
    is_presumed_working: bool = False
    can_be_woken: bool = True
    is_being_retried: bool = False
    news_at: int = 0
    reminded: tuple[str, ...] = ()
    last_words: str = ""
    failure: str = ""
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
    def works(self) -> bool:
        return self.doing == "working" or (self.doing == "idle" and self.is_presumed_working)


def derive_state(
    record: ActivityRecord, shown: Activity | None, time: AwakeTime, *, can_be_woken: bool
) -> AgentState:
    """Return a live agent's state. `shown` comes from `activity.reported_activity`."""
    state, since = (shown.state, shown.since) if shown else (None, record.alive_at)
    is_recent = min(time.since(record.alive_at), time.since(since)) < PRESUME_WORKING_FOR
    is_about_to_start = record.woken_at >= since and time.since(record.woken_at) < WAKE_UP_TIMEOUT
    # Esc ends a turn without a hook, so the record still shows that turn.
    was_interrupted = record.state in ("working", "blocked")
    has_job = record.has_background_job or (shown is not None and shown.has_background_job)
    is_unobservable = False
    doing: Doing = "idle"
    if state == "blocked":
        doing = "blocked"
    elif is_about_to_start or (shown and shown.state == "working" and shown.sure):
        doing = "working"
    elif state in (None, "working"):
        doing, is_unobservable = "working" if is_recent else "idle", True
    elif state == "limited" or (record.failure and not was_interrupted):
        doing, since = "limited" if state == "limited" else "failed", record.failing_since or since
    else:
        is_unobservable = has_job or record.begun_by_user or was_interrupted
    return AgentState(
        doing=doing,
        since=since,
        is_unobservable=is_unobservable,
        is_presumed_working=is_unobservable and is_recent,
        can_be_woken=can_be_woken,
        is_being_retried=can_be_woken and time.since(record.failing_since) < RETRY_FOR,
        news_at=record.news_at,
        reminded=record.reminded,
        last_words=record.last_words,
        failure=record.failure,
        reported=shown,
        has_background_job=has_job,
    )
