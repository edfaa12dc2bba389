"""The `doctor` command. It reports problems with their fixes, and repairs only the index."""

import os
import shlex
import shutil
import stat
from functools import partial

import click
import trio
from attrs import evolve
from rich.text import Text

from agent_rooms import __version__
from agent_rooms.brakes import pauses
from agent_rooms.cli import common, machines
from agent_rooms.cli.setup import found_hosts
from agent_rooms.clock import now
from agent_rooms.common import times
from agent_rooms.common.errors import UserError, explain
from agent_rooms.common.text import one_line
from agent_rooms.hosts.declared import REACHES
from agent_rooms.hosts.installer import Checks, Findings, Level
from agent_rooms.hub.probe import probe
from agent_rooms.hub.watch import Watch
from agent_rooms.messages import history
from agent_rooms.messages.names import ALL, label
from agent_rooms.messages.quoting import count
from agent_rooms.server import results
from agent_rooms.session import agent_records, nameless, roster
from agent_rooms.session.views import AgentView
from agent_rooms.settings import (
    alert_command_of,
    load_settings,
    relative_folder_warning,
    top_folder,
)
from agent_rooms.store import index
from agent_rooms.store.base import Base
from agent_rooms.store.damage import find_damage
from agent_rooms.supervisor import alert_command, alerter, stall_rules
from agent_rooms.supervisor.stall_rules import Stall
from agent_rooms.tasks.facts import read_standings
from agent_rooms.usage import budget
from agent_rooms.usage.records import NOT_REPORTED

_MAX_DAMAGED = 20
# A message needs one inode, and a registration needs several.
_FEW_INODES = 16
_STYLES = {"ok": "green", "warn": "yellow", "fail": "bold red"}


def _settings() -> Findings:
    settings = load_settings(os.environ)
    # The alert command's arguments may contain a token, and users share this report.
    shown = evolve(settings, alert_command=settings.alert_command[:1])
    yield "ok", repr(shown).removeprefix("Settings(").removesuffix(")")


def _alerts(base: Base, send_one: bool) -> Findings:
    command = alert_command_of(base.path)
    if not command:
        text = "no alert_command is set, so only the inbox shows what needs you"
        remedy = f". Set one in {top_folder(os.environ) / 'config.toml'}"
        yield ("fail", text + remedy) if send_one else ("ok", text)
    elif send_one:
        alert_command.send_test(command)
        alerter.forget_failure(base)
        yield "ok", f"{command[0]} accepted a test alert. Check that you have received it."
    elif not shutil.which(command[0]):
        yield "warn", f"alert_command names {command[0]}, which cannot be run."
    elif failed := alerter.last_failure(base):
        when = times.ago(failed.at, now())
        yield "warn", f"the last one failed {when}: {failed.why} Run: agent-rooms doctor --alert"
    else:
        yield "ok", "none has failed. To send one, run: agent-rooms doctor --alert"


def _folder(base: Base) -> Findings:
    if warning := relative_folder_warning(os.environ):
        yield "warn", warning
    nearest = next(filter(os.path.lexists, (base.path, *base.path.parents)))
    status, disk, quoted = nearest.stat(), os.statvfs(nearest), shlex.quote(str(nearest))
    folders = [base.path, base.rooms, base.agents, base.locks, base.tmp, *base.rooms.glob("*/")]
    cannot_be_created = nearest != base.path and not os.access(nearest, os.W_OK)
    if not stat.S_ISDIR(status.st_mode):
        yield "fail", f"{nearest} is not a folder. Move it away."
    elif disk.f_flag & os.ST_RDONLY or cannot_be_created:
        yield "fail", f"{nearest} is read-only here. Leave the sandbox, or set AGENT_ROOMS_DIR."
    elif disk.f_bavail * disk.f_frsize < 1 << 20:
        yield "fail", f"the disk under {nearest} is full. Free some space."
    elif disk.f_files and disk.f_favail < _FEW_INODES:  # Some file systems have no such limit.
        yield "fail", f"the disk under {nearest} has no inodes left. Delete files, as prune does."
    elif nearest != base.path:
        yield "ok", f"{base.path} will be created when it is first needed"
    elif status.st_uid != os.geteuid():
        yield "fail", f"{base.path} is another user's. Set AGENT_ROOMS_DIR to a folder of yours."
    elif unwritable := [f for f in folders if f.exists() and not os.access(f, os.R_OK | os.W_OK)]:
        yield "fail", f"{unwritable[0]} cannot be written. Run: chmod -R u+rwX {quoted}"
    elif status.st_mode & 0o077:
        yield "fail", f"other users can open {base.path}. Run: chmod 700 {quoted}"
    else:
        yield "ok", f"{base.path} is private"


def _hub(base: Base) -> Findings:
    health = trio.run(probe, base)
    expected = any(agent.state == "alive" for agent in roster.agents(base))
    if health.state == "none" and expected:
        yield "fail", f"none is running, although agents are. The reason is in {base.log}"
    else:
        yield "fail" if health.state == "silent" else "ok", str(health)


def _watch(base: Base) -> Findings:
    watch = Watch(base)
    watch.arm()
    watch.close()
    if watch.problem:
        remedy = "On Linux, raise fs.inotify.max_user_instances and max_user_watches."
        yield "warn", f"unavailable ({watch.problem}), so sessions poll once a second. {remedy}"
    else:
        yield "ok", "available"


def _agent(view: AgentView) -> tuple[Level, str]:
    """Return the most important finding about a live agent, worded to follow its name."""
    if view.state == "suspended":
        return "warn", "is suspended, and its messages wait. Bring its session back with fg."
    if view.version != __version__:
        return "warn", f"runs version {view.version or '?'}, not {__version__}. Restart it."
    if view.stuck:
        cause = f"is hung: it {view.cause}" if view.stuck == "hung" else view.cause
        return "warn", f"{cause or 'waits at its terminal'}. Run: {view.command}"
    if view.stopped_in:
        return "warn", f"has a stopped chain in {label(view.stopped_in)}. Run: agent-rooms resume"
    if view.reach == "unconfirmed":
        return "warn", "gets channel events that its host may drop. If so: wait_for_messages."
    if view.reach in REACHES.keys() - {"pull"}:
        return "ok", f"is reached by {REACHES[view.reach]}"
    return "warn", "cannot be woken. Tell it to call wait_for_messages."


def _agents(base: Base) -> Findings:
    live = [view for view in roster.agents(base) if view.state != "offline"]
    if not live:
        yield "ok", "none is registered now"
    for view in live:
        level, text = _agent(view)
        yield level, f"{view.name} {text}"


def _tasks(base: Base) -> Findings:
    standings = read_standings(base)
    by_holder: dict[str, list[Stall]] = {}
    for stall in stall_rules.stalls(standings):
        by_holder.setdefault(stall.holder, []).append(stall)
    for holder, (first, *more) in by_holder.items():
        which = f"task {first.task.message.seq} in {label(first.task.message.room)}"
        which += f" and {len(more)} more" if more else ""
        who = "nobody is taking" if holder == ALL else f"{holder} is stalled ({first.why}) on"
        yield "warn", f"{who} {which}. Run: agent-rooms tasks"
    if not by_holder:
        yield "ok", "none is stalled"


def _names(base: Base) -> Findings:
    """Report sessions that lost their name, and names that moved repository in the last day.

    Both happen when two repositories use the same agent name.
    """
    remedy = "To keep two repositories apart, run in one of them: agent-rooms space NAME"
    problems = [
        f"a session in {session.project} is not {session.name}. {session.why} {remedy}"
        for session in nameless.read_live(base)
    ]
    problems += [
        f"{record.name} came to {record.repository} from {record.moved_from}, "
        f"{times.ago(record.moved, now())}, without its tasks. {remedy}"
        for record in agent_records.read_live(base)
        if record.moved_from and now() - record.moved < times.DAY
    ]
    yield from (("warn", problem) for problem in problems)
    if not problems:
        yield "ok", "every session has its name"


def _pauses(base: Base) -> Findings:
    if rooms := pauses.paused(base):
        yield "warn", f"{' '.join(map(label, rooms))} paused. Run: agent-rooms resume"
    else:
        yield "ok", "none"


def _cost(base: Base) -> Findings:
    status = budget.status(base)
    if status:
        yield "warn" if status.is_low else "ok", budget.in_words(status, now())
    uncounted = budget.uncounted(base, now() - times.DAY)
    for name, why in uncounted.items():
        # That a host reports nothing is no fault, unless a budget relies on it.
        level: Level = "ok" if why == NOT_REPORTED and not status else "warn"
        yield level, f"the cost of {name} is unknown, since {why}."
    if not status and not uncounted:
        yield "ok", "every live agent is counted, and there is no budget"


def _files(base: Base, everything: bool) -> Findings:
    damaged = list(find_damage(base))
    listed = damaged if everything else damaged[:_MAX_DAMAGED]
    for path, why in listed:
        yield "fail", f"{path} is skipped: {why.rstrip('.')}. Repair it or delete it."
    if more := len(damaged) - len(listed):
        yield "fail", f"and {more:,} more. --all lists them."
    if not damaged:
        yield "ok", "none is damaged"


def _index(base: Base) -> Findings:
    for room in base.room_names():
        if index.rebuild_if_wrong(base, room, list(history.oldest_first(base, room))):
            yield "warn", results.WRONG_INDEX
            return
    yield "ok", "agrees with the files"


@click.command()
@click.option("--all", "everything", is_flag=True, help="List every damaged file, not only 20.")
@click.option("--alert", "send_alert", is_flag=True, help="Also send a test alert.")
@common.json_option
def doctor(everything: bool, send_alert: bool, as_json: bool) -> None:
    """It exits with 1 if a check fails. A warning does not count."""
    base = common.open_base()
    checks: Checks = {name: c for host in found_hosts() for name, c in host.checks().items()}
    checks |= {
        "settings": _settings,
        "alerts": partial(_alerts, base, send_alert),
        "folder": partial(_folder, base),
        "hub": partial(_hub, base),
        "folder watch": partial(_watch, base),
        "agents": partial(_agents, base),
        "tasks": partial(_tasks, base),
        "names": partial(_names, base),
        "pauses": partial(_pauses, base),
        "cost": partial(_cost, base),
        "machines": partial(machines.findings, base),
        "files": partial(_files, base, everything),
        "index": partial(_index, base),
    }
    failures = 0
    for name, check in checks.items():
        try:
            findings = list(check())
        except (UserError, OSError) as error:
            findings = [("fail", explain(error))]
        for level, text in findings:
            failures += level == "fail"
            if as_json:
                common.report(common.json_line({"check": name, "level": level, "text": text}))
            else:
                rest = f"{name:<13} {one_line(text, 1000)}"
                common.report(common.styled(Text.assemble((f"{level:<5}", _STYLES[level]), rest)))
    if failures:
        raise UserError(f"{count(failures, 'problem')} found.")
