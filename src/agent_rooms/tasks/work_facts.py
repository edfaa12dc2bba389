"""What a result says about the work behind it: the state of git, and the check's verdict."""

from attrs import evolve, frozen

from agent_rooms.common.convert import Data
from agent_rooms.common.text import one_line
from agent_rooms.messages.message import Message

# The fields of a step's `extra`, and of a result in `tasks --json`.
_FIELDS = {"branch": str, "commit": str, "uncommitted": int, "check": str}


@frozen
class GitState:
    # None with a detached HEAD, and before the first commit.
    branch: str | None
    commit: str | None
    # The paths that are changed or untracked, each with a stamp that changes with its content.
    files: dict[str, str]
    untracked: set[str]

    def changes_in(self, later: "GitState") -> set[str]:
        return {path for path, _ in self.files.items() ^ later.files.items()}

    def without(self, paths: set[str]) -> "GitState":
        return evolve(self, files={path: v for path, v in self.files.items() if path not in paths})

    def as_facts(self) -> Data:
        return {"branch": self.branch, "commit": self.commit, "uncommitted": len(self.files)}


def facts_of(step: Message) -> Data:
    """Return the facts that a step has. A script on the socket can store anything in `extra`."""
    return {
        key: step.extra[key] for key, kind in _FIELDS.items() if type(step.extra.get(key)) is kind
    }


def in_one_line(step: Message) -> str:
    """Return, for example, `api@3f2a9c1, 2 uncommitted files, check passed`, or else ""."""
    facts = facts_of(step) if step.step else {}
    where = filter(
        None, (one_line(facts.get("branch", ""), 80), one_line(facts.get("commit", "")[:7]))
    )
    parts = ["@".join(where)]
    if files := facts.get("uncommitted"):
        parts.append(f"{files:,} uncommitted file{'' if files == 1 else 's'}")
    if "check" in facts:
        parts.append(f"check {one_line(facts['check'], 20)}")
    return ", ".join(filter(None, parts))


def is_unchecked(step: Message) -> bool:
    """Return True for a result that comes from a repository, and has no verdict."""
    facts = facts_of(step)
    return step.step == "done" and bool(facts) and "check" not in facts


def with_its_verdict(step: Message) -> str:
    """Like `in_one_line`, but say so if a result was not checked."""
    return ", ".join(filter(None, (in_one_line(step), "not checked" * is_unchecked(step))))
