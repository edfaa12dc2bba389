"""The entry point. It goes to the server by the shortest way, since every session waits for it."""

import gc
import os
import sys


def main() -> None:
    # Imports make many objects and no garbage. Collecting during them only slows the start.
    gc.disable()
    arguments = sys.argv[1:]
    completing = "_AGENT_ROOMS_COMPLETE" in os.environ
    if arguments == ["serve"] or not (arguments or completing or os.isatty(0)):
        from agent_rooms.cli.serve import serve

        serve()
    from agent_rooms.cli.main import run

    run(arguments)


if __name__ == "__main__":
    main()
