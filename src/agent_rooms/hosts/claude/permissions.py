"""Claude Code's `PermissionRequest` hook: what its dialog asks, and how a hook answers it."""

from contextlib import suppress

from agent_rooms.common import frames
from agent_rooms.common.convert import Data
from agent_rooms.common.errors import UserError
from agent_rooms.common.text import ending
from agent_rooms.session.agent_state import MAX_LAST_WORDS
from agent_rooms.session.approvals import Answer, Prompt, Question

_ASKS = "AskUserQuestion"
# These tools exist to ask the user, and the host keeps their dialogs open unless given an input.
_NEED_AN_INPUT = (_ASKS, "ExitPlanMode")


def in_one_line(tool: str, arguments: str) -> str:
    with suppress(UserError):
        match frames.parse_any(arguments):
            case {"questions": [{"question": str()}, *_] as questions}:
                asked = (str(each.get("question")) for each in questions if isinstance(each, dict))
                return ending(" ".join(asked), MAX_LAST_WORDS)
            case {"command": str(what)} | {"file_path": str(what)} | {"url": str(what)}:
                return f"{tool}: {what}"
    return f"{tool} {arguments}".strip()


def questions_of(tool: str, arguments: Data) -> tuple[Question, ...]:
    """The host has checked the arguments against the tool's schema."""
    return tuple(
        Question(
            each["question"],
            {option["label"]: _described(option) for option in each["options"]},
            each.get("multiSelect", False),
        )
        for each in (arguments["questions"] if tool == _ASKS else ())
    )


def _described(option: Data) -> str:
    return "\n".join(filter(None, map(option.get, ("description", "preview"))))


def hook_output(prompt: Prompt, answer: Answer) -> Data:
    decision: Data = {"behavior": "allow" if answer.allow else "deny"}
    if not answer.allow:
        decision["message"] = f"The user denied this. {answer.reason}".strip()
    elif prompt.tool in _NEED_AN_INPUT:
        answers = {"answers": answer.answers} if prompt.questions else {}
        decision["updatedInput"] = prompt.arguments | answers
    return {"hookSpecificOutput": {"hookEventName": "PermissionRequest", "decision": decision}}
