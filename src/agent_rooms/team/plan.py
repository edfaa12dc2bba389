"""Plans how to start an agent. Every check that needs no running host is made here."""

import os
import shlex
import shutil
from collections.abc import Sequence
from hashlib import sha256
from uuid import uuid4

from attrs import field, frozen

from agent_rooms import settings
from agent_rooms.common.errors import UserError
from agent_rooms.common.git import repository
from agent_rooms.common.text import shorten
from agent_rooms.common.times import DAY
from agent_rooms.hosts.declared import DEFAULT_HOST
from agent_rooms.hosts.known import launchers
from agent_rooms.hosts.launcher import Launcher
from agent_rooms.messages.names import check_new_name
from agent_rooms.server import guide
from agent_rooms.server.listings import attach_command
from agent_rooms.session import agent_records, locks
from agent_rooms.session.agent_record import AgentRecord, Origin
from agent_rooms.store.base import Base
from agent_rooms.team import ending, started, tmux, worktrees
from agent_rooms.team.started import Started
from agent_rooms.team.worktrees import Worktree


@frozen(kw_only=True)
class StartOptions:
    """What the user asked for. Anything left out comes from the agent's last run."""

    name: str
    host: str = ""
    rooms: tuple[str, ...] = ()
    arguments: tuple[str, ...] = ()
    worktree: bool = False
    branch: str = ""
    fresh: bool = False


@frozen(kw_only=True)
class Plan:
    name: str
    launcher: Launcher
    folder: str
    worktree: Worktree | None = None
    # The rooms to join, besides those that it is already in.
    rooms: tuple[str, ...] = ()
    arguments: tuple[str, ...]
    # The conversation to resume, if any, and the id for a new one, if the host needs one.
    resumes: str
    new_id: str = ""
    replaces_an_unknown_host: bool = False
    # The store that the host will use, and `Started.store` and `.elsewhere` of the last start.
    store: str = ""
    last_store: str = ""
    elsewhere: dict[str, str] = field(factory=dict)
    # Sentences for the user.
    notes: tuple[str, ...] = ()

    def conversations(self) -> list[str]:
        """List the conversations to try, beginning with one that was left behind in this store."""
        ids = (self.elsewhere.get(self.store), self.resumes, self.elsewhere.get(""))
        return list(dict.fromkeys(filter(None, ids)))

    def elsewhere_after(self, conversation: str) -> dict[str, str]:
        """Return what is left behind once the agent runs in this conversation, or a new one."""
        known = dict(self.elsewhere)
        if self.resumes and self.last_store != self.store:
            known.setdefault(self.last_store, self.resumes)
        return {s: each for s, each in known.items() if each != conversation and s != self.store}

    def command(self) -> list[str]:
        launcher, prompt = self.launcher, guide.first_prompt(self.name, self.rooms)
        if self.resumes:
            return [launcher.program, *launcher.resume(self.arguments, prompt, self.resumes)]
        return [launcher.program, *launcher.new(self.arguments, prompt, self.new_id)]

    def variables(self) -> dict[str, str]:
        return {
            "AGENT_ROOMS_DIR": str(settings.top_folder(os.environ)),
            "AGENT_ROOMS_SPACE": settings.space(os.environ),
            "AGENT_ROOMS_NAME": self.name,
            "AGENT_ROOMS_JOIN": ",".join(self.rooms),
            "AGENT_ROOMS_RESUMED": self.resumes if self.launcher.needs_resumed_id else "",
        }

    def shell_lines(self) -> list[str]:
        """Return the equivalent shell commands, for the user to run in their own terminal."""
        variables = (f"{k}={shlex.quote(v)}" for k, v in self.variables().items() if v)
        line = (
            f"cd {shlex.quote(self.folder)} && {' '.join(variables)} {shlex.join(self.command())}"
        )
        return [*(worktrees.shell_lines(self.worktree) if self.worktree else ()), line]


def project_of(folder: str) -> str:
    """Return the path that identifies a team: the main repository, or else the folder itself."""
    found = repository(folder)
    return found.common if found else os.path.realpath(folder)


def here() -> str:
    """Return the shell's current folder, which may differ from the agent's project folder."""
    return settings.project_folder({})


def plan_for(base: Base, options: StartOptions) -> Plan:
    name, record = options.name, agent_records.read(base, options.name)
    _check_the_name(base, name, record)
    stored = started.read(base, name)
    if stored and tmux.is_running(stored.pane):
        raise UserError(
            f"{name} is offline, but its window is still open. Look at it with "
            f"`{attach_command(name)}`, or close it with `agent-rooms down {name}`."
        )
    origin = record.origin if record and not options.fresh else Origin()
    launcher = launchers()[
        options.host or (origin.host if origin.host in launchers() else DEFAULT_HOST)
    ]
    if not shutil.which(launcher.program):
        raise UserError(
            f"{launcher.program} is not on PATH. Install it, or choose another with --host."
        )
    _check_the_arguments(launcher, options.arguments)
    folder = origin.folder or here()
    worktree = None
    if options.worktree or options.branch:
        worktree = worktrees.for_agent(
            folder if os.path.isdir(folder) else here(),
            name,
            branch=options.branch,
            last_branch=stored.made_branch if stored else "",
        )
    elif not os.path.isdir(folder):
        raise UserError(
            f"The folder of {name} has gone: {folder}. Pass --worktree to make its worktree again, "
            "or --fresh to start it here."
        )
    _check_the_space(launcher, folder if os.path.isdir(folder) else here())
    folder = worktree.folder if worktree else folder

    is_same_host = origin.host == launcher.program
    continues = is_same_host and os.path.realpath(folder) == os.path.realpath(origin.folder)
    last = _last_start(stored, record) if record and is_same_host else None
    # An earlier release may have stored a prompt, or a flag that chooses a conversation.
    arguments = options.arguments or launcher.syntax.settings_in(last.arguments if last else ())
    dropped = [word for word in stored.arguments if word not in arguments] if stored else []
    note = f"It no longer has these arguments of its last start: {shlex.join(dropped)}."
    return Plan(
        name=name,
        launcher=launcher,
        folder=folder,
        worktree=worktree,
        rooms=options.rooms or (() if record and record.rooms else ("general",)),
        arguments=arguments,
        resumes=(origin.conversation or (last.conversation if last else "")) if continues else "",
        new_id=str(uuid4()) if launcher.needs_an_id else "",
        replaces_an_unknown_host=bool(origin.folder) and not options.host and not origin.host,
        store=_store_of(launcher),
        last_store=last.store if last else "",
        elsewhere=last.elsewhere if last and continues else {},
        notes=(note,) if dropped and not options.arguments else (),
    )


def _store_of(launcher: Launcher) -> str:
    """Identify where the host would keep a conversation. The environment itself is never stored."""
    values = [os.environ.get(name, "") for name in launcher.store_variables]
    return sha256(os.fsencode("\0".join(values))).hexdigest()[:16]


def _check_the_arguments(launcher: Launcher, arguments: Sequence[str]) -> None:
    for kind, words in launcher.syntax.split(arguments):
        given = shorten(shlex.join(words), 70)
        if kind == "conversation":
            raise UserError(
                f"{given} chooses a conversation, and would do so at every later start. Leave it "
                "out: an agent comes back in its own conversation, or in a new one with --fresh."
            )
        if kind == "prompt":
            raise UserError(
                f"{launcher.program} would take {given} as a prompt or a command, and run it again "
                "at every later start. To give the agent work, use --task TEXT, before the --."
            )


def _last_start(last: Started | None, record: AgentRecord) -> Started | None:
    """Return the record of an agent's last `start`, unless another session has had its name since.

    Its arguments may loosen the host's permissions, so they must not pass to another conversation.
    """
    origin = record.origin
    if last is None or last.host != origin.host:
        return None
    if record.sessions and last.conversation:
        ours = {last.conversation, *last.elsewhere.values()}
        return None if ours.isdisjoint(record.sessions) else last
    return last if os.path.realpath(last.folder) == os.path.realpath(origin.folder) else None


def team_of(base: Base, folder: str) -> Sequence[AgentRecord]:
    """List a project's agents that were last active within a day of the most recent."""
    ours = [b for b in agent_records.read_all(base) if b.project and _works_in(b, folder)]
    active = {record.name: agent_records.last_active(base, record.name) for record in ours}
    return [record for record in ours if active[record.name] >= max(active.values()) - DAY]


def _works_in(record: AgentRecord, folder: str) -> bool:
    project, found = record.repository or project_of(record.origin.folder), repository(folder)
    if found and record.repository_id:
        return found.was_at(project, record.repository_id)
    return project == project_of(folder)


def is_of_another_repository(record: AgentRecord) -> bool:
    """Return True if the agent belongs to another repository that still exists."""
    ours = repository(here())
    return (
        ours is not None and record.repository != ours.common and os.path.isdir(record.repository)
    )


def _check_the_name(base: Base, name: str, record: AgentRecord | None) -> None:
    if record and is_of_another_repository(record):
        raise UserError(
            f"The name {name} belongs to an agent of {record.repository}. Start it from there, "
            "choose another name, or give this repository names of its own with: "
            "agent-rooms space NAME"
        )
    if locks.is_held(base, name) and not ending.has_lost_its_window(base, name):
        where = f", in {record.project}" if record else ""
        raise UserError(f"{name} is live already{where}. To go there, run: {attach_command(name)}")
    if record is None:
        check_new_name(name)


def _check_the_space(launcher: Launcher, folder: str) -> None:
    ours = settings.space(os.environ)
    if ours != settings.space({"CLAUDE_PROJECT_DIR": folder}) and launcher.runs_in_a_daemon():
        raise UserError(
            f"{launcher.program} cannot be given a space by a variable. In its repository, run: "
            f"agent-rooms space {ours}"
        )
