"""Which of a host's arguments `start` may repeat."""

import shlex

import pytest

from agent_rooms.hosts.known import launchers
from agent_rooms.session import agent_records
from agent_rooms.session.agent_record import AgentRecord, Origin
from agent_rooms.team import started


@pytest.mark.parametrize(
    ("host", "given", "refused"),
    [
        ("claude", "--model sonnet --allowedTools A B --verbose", ""),
        ("claude", "--append-system-prompt '- be brief' --a-later-flag value -d api", ""),
        ("claude", "--model sonnet 'fix it'", "prompt"),
        ("claude", "--dangerously-skip-permissions 'fix it'", "prompt"),
        ("claude", "--allowedTools=A fix", "prompt"),
        ("claude", "--allowedTools A -- fix", "prompt"),
        ("claude", "-c", "conversation"),
        ("claude", "-pc", "conversation"),
        ("claude", "--resume=abc", "conversation"),
        ("claude", "--allowedTools A -r abc", "conversation"),
        ("codex", "-c model=o3 -p work -s read-only -mgpt-c --search", ""),
        ("codex", "resume --last", "conversation"),
        ("codex", "--search 'fix it'", "prompt"),
        ("gemini", "-y -m pro -e one two", ""),
        ("gemini", "-i 'fix it'", "prompt"),
        ("gemini", "-yr latest", "conversation"),
        ("opencode", "--agent plan .", ""),
        ("opencode", "--prompt=fix", "prompt"),
        ("opencode", "-s abc", "conversation"),
        ("pi", "-nc -xt bash --model big", ""),
        ("pi", "-nt 'fix it'", "prompt"),
        ("qwen", "-y 'fix it'", "prompt"),
        ("copilot", "--allow-tool write shell --yolo", ""),
        ("copilot", "--continue", "conversation"),
    ],
)
def test_only_prompts_and_choices_of_a_conversation_are_picked_out(host, given, refused):
    kinds = {kind for kind, _ in launchers()[host].syntax.split(shlex.split(given))}
    assert kinds - {"setting"} == ({refused} if refused else set())


def test_what_an_earlier_release_stored_is_not_repeated(desk):
    folder, arguments = str(desk.shop), ("--continue", "fix it", "--model", "sonnet")
    origin = Origin(host="claude", folder=folder, conversation="own")
    agent = AgentRecord(name="api", pid=1, rooms=(), registered_at="", origin=origin)
    agent_records.write(desk.base, agent)
    how = {"host": "claude", "folder": folder, "project": folder, "pane": started.NO_PANE}
    started.write(desk.base, started.Started(name="api", arguments=arguments, **how))
    done = desk.attempt("up", "api", "--dry-run")
    assert done.stdout.endswith(" claude --resume own --model sonnet\n")
    assert "--continue 'fix it'" in done.stderr
