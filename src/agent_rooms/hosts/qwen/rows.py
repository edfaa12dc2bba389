"""Interprets the rows of a session's log. Their format is internal to Qwen Code."""

from agent_rooms.common.convert import Data
from agent_rooms.hosts.http_status import failure_of
from agent_rooms.hosts.session_log import WORKING, time_of
from agent_rooms.session.host import HostReport
from agent_rooms.usage.requests import Request, Tokens
from agent_rooms.usage.requests import token_count as count


def request_in(row: Data) -> Request | None:
    match row:
        case {"systemPayload": {"uiEvent": {"event.name": "qwen-code.api_response", **event}}}:
            given, cached, output, total = (
                count(event[f"{kind}_token_count"])
                for kind in ("input", "cached_content", "output", "total")
            )
            # Only some providers count thoughts as output, but all count them in the total.
            tokens = Tokens(count(given - cached), max(output, total - given), cached)
            return Request(time=time_of(row), model=str(event["model"]), tokens=tokens)
    return None


def report_after(row: Data, last: HostReport) -> HostReport | None:
    match row:
        case {"isSidechain": True} | {"subtype": "slash_command"}:
            return None
        case {"type": "user" | "tool_result"}:
            return WORKING
        case {"type": "assistant", "message": {"parts": list(parts)}}:
            calls = [part["functionCall"] for part in parts if "functionCall" in part]
            if not calls:
                return HostReport("idle")
            command = str(calls[-1].get("args", {}).get("command", ""))
            return HostReport("working", tool=str(calls[-1]["name"]), argument=command)
        # While a tool runs, or after the turn, a request is a subagent's or the host's own.
        case {"systemPayload": {"uiEvent": {"event.name": "qwen-code.api_error", **event}}} if (
            last.state != "idle" and not last.tool
        ):
            kind, text = str(event.get("error_type", "error")), str(event.get("error_message", ""))
            return HostReport("failed", failure_of(kind, text, event.get("status_code")))
        case {"systemPayload": {"uiEvent": _}} if last.state == "working":
            return last
    return None
