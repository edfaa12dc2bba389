"""Starts the MCP server without importing `click`, which would slow every session's start."""

import gc
import os
import signal
import sys
from typing import NoReturn

from agent_rooms.common.errors import UserError, explain


def serve() -> NoReturn:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C during the imports prints no traceback.
    signal.signal(signal.SIGTSTP, signal.SIG_IGN)  # Ctrl-Z on one session must not stop the hub.
    from agent_rooms.settings import base_folder, load_settings, project_folder
    from agent_rooms.store.base import Base

    try:
        base, settings = Base(base_folder(os.environ)), load_settings(os.environ)
        project_folder(os.environ)  # Raises if the working folder was deleted.
    except (UserError, OSError) as error:
        sys.exit(f"agent-rooms: {explain(error)}")
    from agent_rooms.server import main

    # `__main__` disabled the collector for the imports, whose objects never need scanning.
    gc.freeze()
    gc.enable()
    main.serve(base, settings, os.environ)
