"""This module defines the one error that people and models are meant to read."""

import errno


class UserError(Exception):
    """Something cannot be done. The text is one line that names the cause or the next step."""


def explain(error: UserError | OSError) -> str:
    """Return the line to show for a refusal or for a failure of the operating system."""
    if isinstance(error, OSError) and error.strerror:
        said = f"{error.strerror}: {error.filename}" if error.filename else error.strerror
        forbidden = error.errno in (errno.EPERM, errno.EROFS)
        return f"{said}. The likely cause is a sandbox." if forbidden else said
    return str(error)
