"""The `space` command chooses which rooms and names a repository's sessions share."""

import os

import click

from agent_rooms import settings
from agent_rooms.cli.common import write
from agent_rooms.common.errors import UserError
from agent_rooms.common.git import repository


@click.command()
@click.argument("name", required=False)
def space(name: str | None) -> None:
    """It covers all the repository's worktrees. With no NAME, it shows this folder's space.
    `default` goes back to the rooms that all other folders share."""
    if name is None:
        write(settings.space(os.environ))
        return
    name, folder = settings.parse_space(name), settings.project_folder(os.environ)
    if not (found := repository(folder)):
        raise UserError(
            f"{folder} is not in a git repository. Set AGENT_ROOMS_SPACE={name} instead."
        )
    if name != settings.DEFAULT_SPACE:
        found.set(settings.SPACE_KEY, name)
    elif found.setting(settings.SPACE_KEY):
        found.forget(settings.SPACE_KEY.partition(".")[0])
    write(f"{found.common} now uses the space {name}. Running sessions move when restarted.")
    if (forced := settings.space(os.environ)) != name:
        write(f"In this shell, AGENT_ROOMS_SPACE still chooses {forced}.")
