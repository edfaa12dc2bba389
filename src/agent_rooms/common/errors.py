"""The one exception whose text is meant for users and models."""

import errno

# How a sandbox refuses a socket or a write.
SANDBOX_ERRORS = (errno.EPERM, errno.EACCES, errno.EROFS)


class UserError(Exception):
    """The text is one line that names the cause or the next step."""


def explain(error: UserError | OSError) -> str:
    """Return the one line to show for an error."""
    if isinstance(error, OSError) and error.strerror:
        text = f"{error.strerror}: {error.filename}" if error.filename else error.strerror
        forbidden = error.errno in (errno.EPERM, errno.EROFS)
        return f"{text}. The likely cause is a sandbox." if forbidden else text
    return str(error)
