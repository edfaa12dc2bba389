"""The text that a model is shown about checks."""

from collections.abc import Sequence

from agent_rooms.messages.quoting import OUR_TAG, brief, count

FAILURES_BEFORE_THE_ASKER = 3


def to_pass(command: str) -> str:
    check = brief(command, 300)
    return (
        f"{OUR_TAG} If you change files, task=done runs your user's check, which must pass: {check}"
    )


def being_checked(seq: int | None) -> str:
    return (
        f"Task {seq} is not done until your user's check passes, which is running now. Change no "
        "files while it runs, and end your turn. A failure will wake you."
    )


def passed(seq: int | None) -> str:
    return f"{OUR_TAG} Your result for task {seq} has been accepted, so you may change files again."


def commit_first(files: Sequence[str]) -> str:
    named = ", ".join(brief(file, 100) for file in files[:20]) + (", …" if files[20:] else "")
    return (
        f"Not sent: your worktree has {count(len(files), 'uncommitted file')}, which nobody else "
        f"would get: {named}. Commit them, and send this again. If they should stay uncommitted, "
        "just send it again."
    )


def failed(holder: str, why: str, failures: int, *, is_final: bool) -> str:
    """This crosses to other machines, so it has neither the command nor its output."""
    if is_final:
        return f"The check of {holder}'s work has failed {failures} times. This time it {why}."
    return f"The check of {holder}'s work failed: it {why}. The task is not done."


def keeps_changing(files: Sequence[str]) -> bytes:
    named = "".join(f"\n  {file}" for file in files[:20])
    text = f"\nThese changed during the check. If it writes them, have git ignore them:{named}\n"
    return text.encode(errors="replace")


def has_moved_on(submitted: str) -> bytes:
    text = f"The result was {submitted}, which is no longer checked out. Go back to it.\n"
    return text.encode(errors="replace")


def is_elsewhere(own: str, here: str) -> str:
    return (
        f"Not sent: you are in {brief(here, 200)}, which lacks the commits of your own worktree, "
        f"{brief(own, 200)}. Go back there, and send this again. If the result really is here, "
        "just send it again."
    )


def is_running(seq: int | None) -> str:
    return (
        f"{OUR_TAG} Your result for task {seq} is still being checked, so change no files yet. "
        "End your turn: you will be woken for the work that you still owe."
    )
