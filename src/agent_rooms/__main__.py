"""Entry point for the MCP server and the commands.

The server starts without importing the commands, because every session waits for it.
"""

import gc
import os
import sys


def main() -> None:
    # Imports make many objects and no garbage. Collecting during them only slows the start.
    gc.disable()
    arguments = sys.argv[1:]
    completing = "_AGENT_ROOMS_COMPLETE" in os.environ
    # A host may start us with no arguments, and then our stdin is not a terminal.
    started_by_host = not arguments and not completing and not os.isatty(0)
    if arguments == ["serve"] or started_by_host:
        from agent_rooms.cli.serve import serve

        serve()
    from agent_rooms.cli.main import run

    run(arguments)


if __name__ == "__main__":
    main()
