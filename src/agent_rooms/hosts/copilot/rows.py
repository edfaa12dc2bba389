"""Interprets the rows of a session's `events.jsonl`."""

from agent_rooms.common.convert import Data
from agent_rooms.hosts.http_status import failure_of
from agent_rooms.hosts.session_log import WORKING, time_of
from agent_rooms.session.host import HostReport
from agent_rooms.usage.requests import Request, Tokens
from agent_rooms.usage.requests import token_count as count


def request_in(row: Data) -> Request | None:
    if row.get("type") != "session.usage_record":
        return None
    usage = row["data"]["usage"]
    read, written = count(usage.get("cacheReadTokens")), count(usage.get("cacheWriteTokens"))
    fresh = count(usage["inputTokens"] - read - written)
    tokens = Tokens(fresh, count(usage["outputTokens"]), read, written)
    return Request(time=time_of(row), model=str(usage["model"]), tokens=tokens)


def report_after(row: Data, last: HostReport) -> HostReport | None:
    """The host's "turn" is one request. Ours ends with an answer that calls no tool."""
    match row["type"], row.get("data"):
        case "permission.requested", _:
            return HostReport("blocked")
        case "permission.completed", _:
            return WORKING
        case _ if row.get("agentId"):  # A subagent's row is a sign of life, but ends nothing.
            return last if last.state == "working" else None
        case "user.message" | "assistant.turn_start" | "tool.execution_complete", _:
            return WORKING
        case "tool.execution_start", {"toolName": "ask_user"}:
            return HostReport("blocked")
        case "tool.execution_start", dict(data):
            arguments = data.get("arguments")
            command = arguments.get("command", "") if isinstance(arguments, dict) else ""
            return HostReport("working", tool=str(data["toolName"]), argument=str(command))
        case "assistant.message", dict(data):
            return WORKING if data.get("toolRequests") else HostReport("idle")
        case "abort", _:
            return HostReport("idle")
        case "session.error", dict(data):
            kind, text = str(data.get("errorType", "error")), str(data.get("message", ""))
            return HostReport("failed", failure_of(kind, text, data.get("statusCode")))
    return None
