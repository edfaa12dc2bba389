"""The interface through which `setup` and `doctor` configure and check a host."""

import shutil
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

from attrs import frozen

from agent_rooms.common.convert import Data
from agent_rooms.common.errors import UserError, explain
from agent_rooms.hosts import jsonc
from agent_rooms.hosts.declared import DECLARED
from agent_rooms.hosts.files import Change, Plan, Plugin, read, rewrite, section
from agent_rooms.server import guide

NAME = "agent-rooms"
SETUP = "Run: agent-rooms setup"
ALL_TOOLS = tuple(guide.TOOLS)
# Agents cannot work without these. Users may turn off others, such as `clear_room`.
NEEDED_TOOLS = ("register_name", "join_room", "send_message", "wait_for_messages", "read_history")

Level = Literal["ok", "warn", "fail"]
# Each finding is one line of `doctor`.
Findings = Iterator[tuple[Level, str]]
Checks = dict[str, Callable[[], Findings]]


@frozen
class Options:
    scope: str = "user"
    shell: str | None = None
    allow: bool = True
    remove: bool = False


class Installer(ABC):
    # The host's command, which is also its name in `setup --host`.
    program: str

    @property
    def title(self) -> str:
        return DECLARED[self.program].title

    @abstractmethod
    def config(self) -> Path:
        """Return the path of the file that lists the user's MCP servers."""

    @abstractmethod
    def plan(self, options: Options) -> Plan:
        """Yield the changes and notes for `setup`, if any, without changing anything."""

    @abstractmethod
    def is_registered(self, scope: str) -> bool:
        """Return True if the host has an entry for our server, with a command that can be run."""

    @abstractmethod
    def checks(self) -> Checks:
        """Return the checks that `doctor` runs for this host."""

    def plan_for_a_project(self, options: Options) -> Plan:
        if not options.remove:
            yield f"{self.title} is set up only for all your projects: leave out --scope."

    def is_found(self) -> bool:
        """The settings file counts too, since an app or editor may have no program on PATH."""
        return bool(shutil.which(self.program)) or self.config().exists()


class FileInstaller(Installer):
    """Sets up a host by editing one entry, `<table>.agent-rooms`, in its `config()` file."""

    # The key under which the file lists its MCP servers.
    table: str
    # Keys that mark a remote server's entry, and conflict with a command.
    remote_keys: tuple[str, ...]

    @abstractmethod
    def fields(self, entry: Data, *, allow: bool) -> Data:
        """Return the fields that our entry should have, given the `entry` as it is now.

        Its other fields are kept. `allow` says whether to let the tools run without a prompt.
        """

    @abstractmethod
    def remarks(self, entry: Data) -> Findings:
        """Yield further `doctor` findings for a working entry."""

    @abstractmethod
    def tools_turned_off(self, entry: Data) -> Iterator[tuple[str, list[str]]]:
        """Yield each setting that can turn tools off, with the `NEEDED_TOOLS` that it turns off."""

    def tools_that_prompt(self, entry: Data) -> Iterator[tuple[list[str], str]]:
        """Yield any of `ALL_TOOLS` that a setting makes ask for approval, with the remedy."""
        return iter(())

    def settings(self) -> Data:
        return self._load(read(self.config()))

    def parse(self, text: str) -> object:
        """Raises ValueError for invalid text."""
        return jsonc.parse(text)

    def put(self, text: str, keys: Sequence[str], value: object) -> str:
        """Return `text` with `value` set under a path of keys, or removed if it is None."""
        return jsonc.put(text, keys, value)

    def plan(self, options: Options) -> Plan:
        if options.scope != "user":
            yield from self.plan_for_a_project(options)
            return
        try:
            yield from self._plan_entry(options)
        except (UserError, OSError) as error:
            yield f"{explain(error)} {self._by_hand(options, {})}"

    def _plan_entry(self, options: Options) -> Plan:
        entry = self._entry(read(self.config()))
        if not options.remove and (conflict := self._remote_conflict(entry)):
            yield f"{self.title} was not set up: {conflict}"
            return
        fields = self.fields(entry, allow=options.allow)
        if options.remove and entry:
            description = f"remove the server from {self.config()}"
        elif not options.remove and (new := [k for k in fields if fields[k] != entry.get(k)]):
            description = f"set the server's {', '.join(new)} in {self.config()}"
        else:
            return
        yield Change(description, lambda: self._apply(options), self._by_hand(options, entry))

    def _apply(self, options: Options) -> None:
        """Write or remove our entry, unless reading the result back shows any other change."""
        path = self.config()
        before = read(path)  # The host may have written the file while we were asking the user.
        entry, text = self._entry(before), before.decode()
        if not options.remove and (conflict := self._remote_conflict(entry)):
            raise UserError(conflict)
        wanted = {} if options.remove else entry | self.fields(entry, allow=options.allow)
        try:
            if not entry or not wanted:
                text = self.put(text, [self.table, NAME], wanted or None)
            else:
                for key in (key for key in wanted if wanted[key] != entry.get(key)):
                    text = self.put(text, [self.table, NAME, key], wanted[key])
            after = text.encode()
            safe = self._entry(after) == wanted and self._other_settings(
                after
            ) == self._other_settings(before)
        except (ValueError, UserError):
            safe = False
        if not safe:
            raise UserError(f"{path} cannot be changed safely, so it was left as it is.")
        rewrite(path, after)

    def is_remote(self) -> bool:
        """Return True if a remote server has our name, so that nothing may be allowed for it."""
        with suppress(UserError, OSError):
            return self._remote_conflict(self._entry(read(self.config()))) is not None
        return False

    def _remote_conflict(self, entry: Data) -> str | None:
        """Report a remote server's keys. They may hold a token, so we never delete them."""
        if not (keys := ", ".join(remote_settings(entry, self.remote_keys))):
            return None
        return (
            f"{self.table}.{NAME} in {self.config()} has {keys}, which only a remote server may "
            f"have. Beside a command, that makes {self.title} reject the file or not run the "
            f"command. Remove {keys} from the entry, or rename the entry. {SETUP}"
        )

    def _by_hand(self, options: Options, entry: Data) -> str:
        if options.remove:
            return f"Delete {self.table}.{NAME} from it, if it is there."
        wanted = self.fields(entry, allow=options.allow)  # The entry's other keys may be secret.
        lines = self.put("", [self.table, NAME], wanted).strip()
        return f"For {self.title}, it should hold these lines:\n{lines}"

    def _load(self, content: bytes) -> Data:
        try:
            data = self.parse(content.decode())
        except ValueError as error:
            raise UserError(f"{self.config()} cannot be parsed ({error}).") from None
        if not isinstance(data, dict):
            raise UserError(f"{self.config()} does not hold an object.")
        return data

    def _entry(self, content: bytes) -> Data:
        return section(section(self._load(content), self.table, self.config()), NAME, self.config())

    def _other_settings(self, content: bytes) -> tuple[Data, Data]:
        """Return the file's other settings, and its other servers."""
        data = self._load(content)
        servers = data.pop(self.table, {})
        return data, {name: entry for name, entry in servers.items() if name != NAME}

    def is_registered(self, scope: str) -> bool:
        entry = self._entry(read(self.config()))
        return bool(entry and shutil.which(_program(entry)) and not self._remote_conflict(entry))

    def checks(self) -> Checks:
        return {self.title: self._check}

    def _check(self) -> Findings:
        """A missing entry is only a warning, since the user may not want rooms in this host."""
        path = self.config()
        try:
            entry = self._entry(read(path))
        except (UserError, OSError) as error:
            yield "warn", explain(error)
            return
        if not entry:
            yield "warn", f"{path} does not name the server. {SETUP}"
            return
        program = _program(entry)
        if conflict := self._remote_conflict(entry):
            yield "fail", conflict
        elif entry.get("enabled") is False:
            yield "warn", f"the server is turned off in {path}. Set enabled to true."
        elif not shutil.which(program):
            yield "fail", f"{path} names {program}, which cannot be run. {SETUP}"
        else:
            findings = [*self.remarks(entry), *self._check_tools(entry)]
            yield from findings or [("ok", f"{program}, in {path}")]

    def _check_tools(self, entry: Data) -> Findings:
        for setting, tools in self.tools_turned_off(entry):
            if tools:
                yield "warn", f"{setting} turns off {', '.join(tools)}, which agents need."
        for tools, remedy in self.tools_that_prompt(entry):
            if tools:
                yield "warn", f"{may_prompt(tools)}. {remedy}"


def plugin_findings(plugin: Plugin, loss: str = "its agents cannot be woken") -> Findings:
    if not plugin.is_present():
        yield "warn", f"the plugin is missing, so {loss}. {SETUP}"
    elif not plugin.is_current():
        yield "warn", f"{plugin.path} is outdated. {SETUP}"


def may_prompt(tools: Sequence[str]) -> str:
    which = "every tool" if len(tools) == len(ALL_TOOLS) else ", ".join(tools)
    return f"a woken agent may wait at a permission prompt for {which}"


def _program(entry: Data) -> str:
    command = entry.get("command")
    return str(command[0] if isinstance(command, list) and command else command)


def remote_settings(entry: Data, keys: Sequence[str]) -> list[str]:
    """Return those of `keys` that the entry has, and its type if that is remote."""
    found = [key for key in keys if key in entry]
    if entry.get("type") in ("remote", "http", "streamable-http", "sse", "ws"):
        found.append(f'the type "{entry["type"]}"')
    return found


def server_command() -> list[str]:
    """Return the command for this installation. It is absolute, as a session's PATH may differ."""
    program = Path(sys.argv[0]).absolute()
    if program.name == NAME:
        return [str(program), "serve"]
    return [sys.executable, "-m", "agent_rooms", "serve"]
