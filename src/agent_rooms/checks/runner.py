"""Runs the check for each result that an agent has submitted, and sends the verdict.

The `checking` step is the only record that a check is due. So one that a kill, a pause or a restart
interrupts simply runs again, and one whose task is cancelled or moved is ended.

A verdict must be about the files as they are. If an agent's own worktree changes during a run, the
check runs again. Untracked files that change in two runs in a row are the check's own output.
A worktree that other agents work in never stands still, so there the first run counts. The user
works in the main checkout, so there the first run after the agent's turn counts.
"""

import logging
from collections.abc import Callable, Mapping
from typing import NoReturn

import trio
from attrs import evolve, frozen

from agent_rooms.brakes import pauses
from agent_rooms.checks import check_words, logs, process, setting
from agent_rooms.checks.setting import Check
from agent_rooms.clock import now
from agent_rooms.common.errors import UserError, explain
from agent_rooms.common.git import Repository
from agent_rooms.delivery.read_state import ReadState
from agent_rooms.hub.hub_client import HubClient
from agent_rooms.messages import sending
from agent_rooms.messages.message import TASK_FORMAT, Draft, Message
from agent_rooms.messages.names import SCRIPT
from agent_rooms.session import activity
from agent_rooms.session.activity_recorder import ActivityRecorder
from agent_rooms.store.base import remove
from agent_rooms.tasks import work_facts, worktree_state
from agent_rooms.tasks.task import FAILED, Task
from agent_rooms.tasks.tracker import Tracker
from agent_rooms.tasks.work_facts import GitState, facts_of

log = logging.getLogger(__name__)

_MOST_RUNS = 4
# Before a run is repeated, the agent gets this many seconds to end the turn that changed the files.
_WAIT_FOR_THE_TURN = 600
_RESEND_SECONDS = 5


@frozen
class _Verdict:
    # Why it failed, phrased to follow "it", or "" if it passed, or None if the check was removed.
    failure: str | None
    # The state that was checked.
    state: GitState | None = None


class Runner:
    def __init__(
        self,
        hub: HubClient,
        read_state: ReadState,
        tracker: Tracker,
        recorder: ActivityRecorder,
        environ: Mapping[str, str],
        on_sent: Callable[[Message], None],
    ) -> None:
        self._hub = hub
        self._base = hub.base
        self._read_state = read_state
        self._tracker = tracker
        self._recorder = recorder
        self._environ = environ
        self._on_sent = on_sent
        self._you = read_state.you
        self._changed = trio.Event()
        # False once it is known that nothing awaits a verdict, so that other events cost nothing.
        self._may_have_work = True

    def submitted(self) -> None:
        self._may_have_work = True
        self._changed.set()

    def changed(self) -> None:
        """Call this after any step, pause or resume."""
        if self._may_have_work:
            self._changed.set()

    async def run(self) -> NoReturn:
        while True:
            self._changed = trio.Event()
            awaiting = await self._awaiting()
            self._may_have_work = bool(awaiting) or self._changed.is_set()
            if step := next(
                (s for s in awaiting if not pauses.is_paused(self._base, s.room)), None
            ):
                await self._deal_with(step)
            else:
                await self._changed.wait()

    async def _awaiting(self) -> list[Message]:
        steps = (task.checking(self._you) for task in await self._tracker.tasks())
        return sorted(filter(None, steps), key=lambda step: step.at)

    async def _deal_with(self, step: Message) -> None:
        async def until_obsolete() -> None:
            while True:
                self._changed = trio.Event()
                stops = pauses.ending_turns(self._base)
                is_stopped = any(room in stops for room in (*pauses.IN_ALL_ROOMS, step.room))
                if is_stopped or step not in await self._awaiting():
                    nursery.cancel_scope.cancel()
                await self._changed.wait()

        async with trio.open_nursery() as nursery:
            nursery.start_soon(until_obsolete)
            if verdict := await self._judge(step):
                await self._send_until_stored(step, verdict)
            nursery.cancel_scope.cancel()

    async def _judge(self, step: Message) -> _Verdict | None:
        """Return None if a pause keeps a run from starting."""
        path = logs.path_of(self._base, step.at)
        try:
            if (worktree := worktree_state.worktree_of(self._read_state.record)) is None:
                raise UserError("Its folder is no longer in a git repository.")
            if (check := setting.read(self._base, worktree)) is None:
                return _Verdict(None)
            return await self._run_until_steady(step, check, worktree)
        except (UserError, OSError) as error:
            with logs.Log(path) as written:
                written.add(explain(error).encode(errors="replace"))
            return _Verdict("could not be run")

    async def _run_until_steady(
        self, step: Message, check: Check, worktree: Repository
    ) -> _Verdict | None:
        folder, own_output, must_count = worktree.worktree, set[str](), False
        for runs in range(1, _MOST_RUNS + 1):
            async with process.turn_to_run(self._base, folder):
                if pauses.is_paused(self._base, step.room):
                    return None
                with logs.Log(logs.path_of(self._base, step.at)) as written:
                    written.add(f"$ {check.command}\n".encode(errors="replace"))
                    before = await trio.to_thread.run_sync(worktree_state.read, folder)
                    if not await trio.to_thread.run_sync(_has_the_result, folder, before, step):
                        written.add(check_words.has_moved_on(work_facts.in_one_line(step)))
                        return _Verdict("was not run, since the worktree has left that work")
                    failure = await process.run(check, folder, self._environ, written)
                    after = await trio.to_thread.run_sync(worktree_state.read, folder)
                    changed = before.changes_in(after)
                    is_steady = before.commit == after.commit and changed <= own_output
                    must_count |= worktree_state.is_shared(self._base, self._you, worktree)
                    if is_steady or must_count:
                        return _Verdict(failure, before.without(own_output & changed))
                    if runs == _MOST_RUNS:
                        written.add(check_words.keeps_changing(sorted(changed) or ["HEAD"]))
                        break
            # What changed while the agent was in a turn may be its own work.
            is_in_a_turn = await self._wait_for_the_turn()
            own_output = set() if is_in_a_turn else changed & after.untracked
            must_count = folder == worktree.common and not is_in_a_turn
        return _Verdict(f"ran {_MOST_RUNS} times, and the files changed each time")

    async def _wait_for_the_turn(self) -> bool:
        """Wait until the agent is not in a turn. Return True if it still is."""
        with trio.move_on_after(_WAIT_FOR_THE_TURN):
            while self._is_in_a_turn():
                await trio.sleep(0.5)
        return self._is_in_a_turn()

    def _is_in_a_turn(self) -> bool:
        doing = activity.reported_activity(self._recorder.record)
        is_working = doing is not None and doing.state == "working" and doing.sure
        return is_working and not self._recorder.progress.is_waiting

    async def _send_until_stored(self, step: Message, verdict: _Verdict) -> None:
        """If the task has ended meanwhile, `until_obsolete` cancels this."""
        while True:
            try:
                with trio.CancelScope(shield=True, relative_deadline=60):
                    self._on_sent(await self._send(step, verdict))
                return
            except (UserError, OSError) as error:
                log.warning("cannot send the verdict of a check: %s", explain(error))
            await trio.sleep(_RESEND_SECONDS)

    async def _send(self, step: Message, verdict: _Verdict) -> Message:
        if verdict.failure:
            tasks = (
                task for task in await self._tracker.tasks() if task.checking(self._you) == step
            )
            if (task := next(tasks, None)) is None:
                raise UserError("Its task has ended.")
            return (await self._hub.send(self._failure(step, task, verdict.failure)))[0]
        chosen = step.extra.get("then_to")
        facts = verdict.state.as_facts() if verdict.state else facts_of(step)
        done = Draft(
            sender=self._you,
            kind="agent",
            key=self._read_state.record.key,
            room=step.room,
            text=step.text,
            reply_to=step.reply_to,
            mentions=tuple(map(str, chosen)) if isinstance(chosen, list) else None,
            depth=step.depth,
            extra=facts,
        ).with_extra(
            check="passed" if verdict.failure == "" else None,
            chain=step.extra.get("chain"),
            subagent=step.extra.get("subagent"),
        )
        try:
            report = await sending.send(self._hub, done.as_step("done"))
        except UserError:
            if done.mentions is None:
                raise
            # One of the chosen names may have been pruned meanwhile.
            report = await sending.send(self._hub, evolve(done, mentions=None).as_step("done"))
        remove(logs.path_of(self._base, step.at))
        return report.message

    def _failure(self, step: Message, task: Task, why: str) -> Draft:
        failures = task.failures(self._you) + 1
        is_final = failures % check_words.FAILURES_BEFORE_THE_ASKER == 0
        told = (self._you, task.asker) if is_final and task.asker != SCRIPT else (self._you,)
        return Draft(
            room=step.room,
            text=check_words.failed(self._you, why, failures, is_final=is_final),
            id=f"check-{step.at}",
            since=min(step.at, now()),
            mentions=told,
            reply_to=step.reply_to,
        ).with_extra(
            notice="check", task=FAILED, format=TASK_FORMAT, checked=step.at, final=is_final
        )


def _has_the_result(folder: str, state: GitState, step: Message) -> bool:
    """Return True if a worktree has the submitted commit, or has amended or rebased it."""
    submitted = facts_of(step)
    if not (commit := submitted.get("commit")) or worktree_state.contains(folder, commit):
        return True
    is_the_same_branch = state.branch is not None and state.branch == submitted.get("branch")
    return is_the_same_branch and worktree_state.has_rewritten(folder, commit)
