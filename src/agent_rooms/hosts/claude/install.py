"""Setup and checks for Claude Code: the server entry, allow rule, plugin and alias."""

import re
import shutil
from pathlib import Path

from agent_rooms.common.programs import run
from agent_rooms.hosts.claude import alias, allow_rule, modes, registration
from agent_rooms.hosts.claude.registration import settings_files
from agent_rooms.hosts.files import Plan, Plugin, chain_plans, read, read_json
from agent_rooms.hosts.installer import NAME, SETUP, Checks, Findings, Installer, Options

# The first versions of Claude Code with each way of waking an agent.
_CHANNELS_SINCE = (2, 1, 80)
_SESSION_SOCKET_SINCE = (2, 1, 224)


class Claude(Installer):
    program = "claude"

    def config(self) -> Path:
        return registration.state_file()

    def plan(self, options: Options) -> Plan:
        scope, remove = options.scope, options.remove
        return chain_plans(
            registration.plan(scope, remove=remove),
            allow_rule.plan(scope, remove=remove) if options.allow else iter(()),
            _plan_plugin(options),
            _plan_alias(options),
        )

    def is_registered(self, scope: str) -> bool:
        return registration.can_be_run(registration.registered(scope))

    def checks(self) -> Checks:
        return {
            self.title: _check_waking,
            "registration": registration.check,
            "allow rule": allow_rule.check,
            "plan mode": modes.check_plan_mode,
            "sandbox": modes.check_sandbox,
            "plugin": _check_plugin,
            "alias": _check_alias,
        }


def _plan_plugin(options: Options) -> Plan:
    if not _is_someone_elses(plugin := _plugin(options.scope)):
        yield from plugin.plan(remove=options.remove)
    elif not options.remove:
        yield f"{plugin.path} is not ours, so the plugin was not installed. Rename it first."


def _plan_alias(options: Options) -> Plan:
    if options.remove:
        # The alias serves every scope, so it stays while the other one is registered.
        if not registration.registered("project" if options.scope == "user" else "user"):
            yield from alias.plan_removing(options.shell)
    elif shell := options.shell or alias.login_shell():
        yield from alias.plan_adding(shell)
    else:
        yield f"$SHELL is not bash, zsh or fish, so this was not added: {alias.ALIAS}\n{alias.WHY}"


def _plugin(scope: str) -> Plugin:
    """The plugin shares the server's scope, since its hooks fail in a session with no server."""
    config = Path.cwd() / ".claude" if scope == "project" else registration.config_folder()
    source, copy = Path(__file__).with_name("plugin"), config / "skills" / "rooms"
    files = sorted(filter(Path.is_file, source.rglob("*")))
    return Plugin(copy, {copy / file.relative_to(source): file.read_bytes() for file in files})


def _is_someone_elses(plugin: Plugin) -> bool:
    if manifest := read(plugin.path / ".claude-plugin/plugin.json"):
        return NAME.encode() not in manifest
    return (plugin.path / "SKILL.md").exists()


def _check_waking() -> Findings:
    if not shutil.which("claude"):
        yield "warn", "claude is not on PATH. Install it, unless you use only other MCP hosts."
        return
    printed = run("claude", "--version").strip()
    version = tuple(map(int, re.findall(r"\d+", printed)[:3]))
    if version < _CHANNELS_SINCE:
        yield "fail", f"{printed} has no way to wake an agent. Run: claude update"
    elif version < _SESSION_SOCKET_SINCE:
        yield "warn", f"{printed} wakes agents only under crooms. Run: claude update"
    else:
        yield "ok", printed
    for path in dict.fromkeys(settings_files()):
        if (policy := read_json(path).get("crossSessionInbound")) in ("hold", "refuse"):
            cause = f'crossSessionInbound is "{policy}" in {path}'
            yield "warn", f"{cause}, so agents are woken only under crooms. Remove that setting."


def _check_plugin() -> Findings:
    loss = "so who cannot show activity, and no message counts as seen"
    present = [p for p in map(_plugin, ("project", "user")) if p.is_present()]
    files = {path: read_json(path) for path in settings_files()}
    switches = modes.sections("enabledPlugins")
    if not (plugin := next((p for p in present if not _is_someone_elses(p)), None)):
        yield "warn", f"missing, {loss}. {SETUP}"
    elif path := modes.set_in(files, "disableAllHooks", True):
        yield "warn", f"disableAllHooks is set in {path}, {loss}."
    elif path := modes.set_in(switches, "rooms@skills-dir", False):
        yield "warn", f"turned off in {path}, {loss}. Run: claude plugin enable rooms@skills-dir"
    elif not plugin.is_current():
        scope = "" if plugin == _plugin("user") else " --scope project"
        yield "warn", f"{plugin.path} is outdated. {SETUP}{scope}"
    else:
        yield "ok", f"in {plugin.path}"


def _check_alias() -> Findings:
    login = alias.login_shell()
    if shell := next(filter(alias.is_defined, [login] if login else alias.SHELLS), None):
        yield "ok", f"crooms is in {alias.startup_file(shell)}"
    else:
        yield "warn", f"crooms is not defined. It is optional, and only for channels. {SETUP}"


INSTALLER = Claude()
