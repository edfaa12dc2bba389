"""The `retire` command ends agents for good, and removes what `start` made for them."""

import click

from agent_rooms.cli import common, team
from agent_rooms.common.errors import UserError
from agent_rooms.common.text import escape_controls
from agent_rooms.team import retiring


@click.command()
@click.argument(
    "words", metavar="NAME...", nargs=-1, required=True, shell_complete=common.complete_agent
)
@click.option("--force", is_flag=True, help="Drop its tasks, and delete no file or branch.")
def retire(words: tuple[str, ...], force: bool) -> None:
    """It refuses if work would be lost. Ignored files go to the archive, and messages stay."""
    base, names = common.open_base(), team.parse_names(words)
    by_user = common.sender_kind(0) == "human"
    if not names:
        raise click.UsageError("Give a NAME.")
    if force and not by_user:
        raise UserError("Nothing was retired. Only the user can pass --force, at a terminal.")
    with team.team_lock(base, if_interrupted="To finish, run it again."):
        try:
            for line in retiring.retire(base, names, force=force, by_user=by_user):
                common.report(escape_controls(line))
        except retiring.Refused as refusal:
            for objection in refusal.objections:
                click.echo(f"agent-rooms: {escape_controls(objection)}", err=True)
            forced = " --force drops the tasks and forgets the agent, and deletes nothing."
            raise UserError(f"Nothing was retired.{forced if by_user else ''}") from None
