"""The Claude Code allow rule without which a woken agent waits at a permission prompt."""

from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from agent_rooms.common.git import repository
from agent_rooms.hosts import jsonc
from agent_rooms.hosts.claude.registration import settings_files
from agent_rooms.hosts.files import Change, Plan, items, read, read_json, rewrite, section
from agent_rooms.hosts.installer import ALL_TOOLS, NEEDED_TOOLS, SETUP, Findings, may_prompt

RULE = "mcp__agent-rooms"
_PERSONAL = b"**/.claude/settings.local.json"


class _Ruling(NamedTuple):
    kind: str
    rule: str
    path: Path


def _rules(path: Path, kind: str) -> list[object]:
    return items(section(read_json(path), "permissions", path), kind, path)


def _covering(path: Path, kind: str, tool: str) -> str | None:
    """Return the first rule of this kind that covers one of our tools.

    An allow pattern counts only if it names our server. Deny and ask patterns need not.
    """
    for rule in map(str, _rules(path, kind)):
        may_be_a_pattern = kind != "allow" or rule.startswith(f"{RULE}__")
        if rule == RULE or (may_be_a_pattern and fnmatchcase(f"{RULE}__{tool}", rule)):
            return rule
    return None


def plan(scope: str, *, remove: bool) -> Plan:
    """A project's rule goes in the personal settings, outside git, so it affects no teammate."""
    at_root, here, _, everywhere = settings_files()
    path = at_root if scope == "project" else everywhere
    if remove:
        for each in dict.fromkeys([path, here] if scope == "project" else [path]):
            if RULE in _rules(each, "allow"):
                yield _change(each, remove=True)
        return
    if RULE not in _rules(path, "allow"):
        yield _change(path, remove=False)
    if scope == "project" and (found := repository(".")):
        exclude = found.config.with_name("info") / "exclude"
        if _PERSONAL not in read(exclude).splitlines():
            yield Change(
                f"keep {path.name} out of git, in {exclude}",
                lambda: rewrite(exclude, b"%s\n%s\n" % (read(exclude).rstrip(b"\n"), _PERSONAL)),
            )


def _change(path: Path, *, remove: bool) -> Change:
    def apply() -> None:
        rules = [rule for rule in _rules(path, "allow") if rule != RULE]
        if not remove:
            rules.append(RULE)
        text = jsonc.put(read(path).decode(), ["permissions", "allow"], rules or None)
        rewrite(path, text.encode(errors="backslashreplace"))

    verb, to = ("remove", "from") if remove else ("add", "to")
    by_hand = f'{verb.title()} "{RULE}" {to} its permissions.allow.'
    return Change(f'{verb} the allow rule "{RULE}" {to} {path}', apply, by_hand)


def _ruling(tool: str) -> _Ruling | None:
    # Deny overrides ask, and ask overrides allow, whichever file each rule is in.
    for kind in ("deny", "ask", "allow"):
        for path in settings_files():
            if rule := _covering(path, kind, tool):
                return _Ruling(kind, rule, path)
    return None


def check() -> Findings:
    tools_by_ruling: dict[_Ruling | None, list[str]] = {}
    for tool in ALL_TOOLS:
        tools_by_ruling.setdefault(_ruling(tool), []).append(tool)
    problems = [found for each in tools_by_ruling.items() for found in _problems(*each)]
    paths = dict.fromkeys(str(r.path) for r in tools_by_ruling if r and r.kind == "allow")
    yield from problems or [("ok", f"in {', '.join(paths)}")]


def _problems(ruling: _Ruling | None, tools: list[str]) -> Findings:
    if ruling is None:
        yield "warn", f"missing, so {may_prompt(tools)}. {SETUP}"
        return
    cause = f'the {ruling.kind} rule "{ruling.rule}" in {ruling.path} beats any allow rule'
    if ruling.kind == "ask":
        yield "warn", f"{cause}, so {may_prompt(tools)}. Narrow it or remove it."
    elif ruling.kind == "deny" and (needed := [tool for tool in NEEDED_TOOLS if tool in tools]):
        yield "fail", f"{cause}, and turns off {', '.join(needed)}. Narrow it or remove it."
