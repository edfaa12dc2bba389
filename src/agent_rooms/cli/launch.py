"""The `serve`, `demo` and `chat` commands, each of which starts a front end."""

import os
import signal

import click

from agent_rooms.cli import common
from agent_rooms.common.errors import UserError
from agent_rooms.messages.names import HUMAN, parse_room


@click.command()
def serve() -> None:
    from agent_rooms.cli.serve import serve as start

    start()


@click.command()
def demo() -> None:
    """It uses a scratch folder, and leaves your rooms alone."""
    from agent_rooms.demo import run_demo

    # Ctrl-C must raise an exception here, so that the scratch folder is removed.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        succeeded = run_demo(lambda line: common.write(line, flush=True))
    except* KeyboardInterrupt:
        raise UserError("The demo was interrupted.") from None
    if not succeeded:
        raise UserError("The demo failed.")


@click.command()
@click.argument("room", required=False, shell_complete=common.complete_room)
def chat(room: str | None) -> None:
    if common.sender_kind(0) != "human" or not os.isatty(1):
        raise UserError("chat needs a person at a terminal. Scripts and agents use send and tail.")
    from agent_rooms.tui.app import ChatApp

    app = ChatApp(common.open_base(), parse_room(room, HUMAN) if room else None)
    if failure := app.run():
        raise UserError(failure)
    click.get_current_context().exit(app.return_code or 0)
