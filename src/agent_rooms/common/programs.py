"""Running another program, and turning its failure into a one-line error."""

import shlex
from collections.abc import Mapping

from agent_rooms.common.errors import UserError


def run(
    *command: str,
    failure: str = "",
    missing: str = "",
    timeout: float | None = 60,
    cwd: str | None = None,
    env: Mapping[str, str] | None = None,
    errors: str = "replace",
    interactive: bool = False,
) -> str:
    """Return the command's stdout. Raise `UserError` if it is missing, fails or times out.

    `failure` starts the error message, and `missing` replaces it if the program is not on PATH.
    `errors` is the codec error handler for the output.

    An `interactive` command inherits stdin and stdout, so the result is empty.
    """
    import subprocess  # Imported late: `agent-rooms serve` loads this module but rarely calls it.

    failure = failure or f"`{shlex.join(command[:3])}` failed"
    try:
        done = subprocess.run(
            command,
            stdin=None if interactive else subprocess.DEVNULL,
            stdout=None if interactive else subprocess.PIPE,
            stderr=subprocess.PIPE,
            timeout=timeout,
            cwd=cwd,
            env=env,
            errors=errors,
        )
    except FileNotFoundError as error:
        if error.filename != command[0]:  # `cwd` is missing.
            raise
        raise UserError(missing or f"{command[0]} is not on PATH.") from None
    except subprocess.TimeoutExpired:
        raise UserError(f"{failure}: it did not finish within {timeout} s.") from None
    output = done.stdout or ""
    if done.returncode:
        raise UserError(f"{failure}: {(done.stderr or output).strip()}")
    return output
