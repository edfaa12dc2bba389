"""Messages for a person's eyes. Text is literal and inert: no markup in it is ever interpreted."""

from datetime import date
from zlib import crc32

from rich.text import Text

from agent_rooms.core import times
from agent_rooms.core.mentions import find_mentions
from agent_rooms.core.message import CLOSE, STOP, Message
from agent_rooms.core.names import HUMAN, label
from agent_rooms.core.text import fenced, lines, one_line

# Mid-tones of the 256-colour palette, which read on dark and on light backgrounds.
_COLOURS = (33, 35, 37, 69, 71, 99, 134, 136, 166, 168, 172, 204)
STATE_STYLES = {"alive": "green", "suspended": "yellow", "offline": "dim"}


def name_style(name: str) -> str:
    return f"bold color({_COLOURS[crc32(name.encode()) % len(_COLOURS)]})"


def local_time(time: int) -> str:
    local = times.moment(time).astimezone()
    return f"{local:%H:%M:%S}" if local.date() == date.today() else f"{local:%Y-%m-%d %H:%M}"


def heading(message: Message, *, room: bool) -> Text:
    text = Text.assemble((f"{local_time(message.time)} ", "dim"))
    if room:
        text.append(f"{label(message.room, HUMAN)} ")
    text.append(f"[{'-' if message.seq is None else message.seq}] ", "dim")
    text.append(one_line(message.sender, 40), name_style(message.sender))
    if message.kind not in ("agent", message.sender):
        text.append(f" ({one_line(message.kind, 20)})", "dim")
    if message.reply_to is not None:
        text.append(f" (reply to {message.reply_to})", "dim")
    if message.brake == STOP:
        text.append(f" (chain stopped at depth {message.depth}: nobody was woken)", "bold red")
    elif message.brake == CLOSE:
        text.append(f" (depth {message.depth})", "yellow")
    return text


def body(message: Message) -> list[Text]:
    """The message's lines, with mentions and fenced code highlighted."""
    plain = lines(message.text)
    text = Text("\n".join(plain))
    for mention in find_mentions(text.plain, message.mentions):
        if mention.known:
            style = "bold reverse" if mention.name == HUMAN else name_style(mention.name)
            text.stylize(style, mention.start, mention.end)
    styled = list(text.split("\n", allow_blank=True))
    for line, is_code in zip(styled, fenced(plain), strict=True):
        if is_code:
            line.stylize("cyan")
    return styled


def entry(message: Message, *, room: bool) -> Text:
    """A message for a scrolling terminal. Its later lines are marked, so none can pose as one."""
    margin = Text.assemble("\n", ("  | ", "dim"))
    return Text.assemble(heading(message, room=room), ": ", margin.join(body(message)))
