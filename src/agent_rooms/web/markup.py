"""Turns messages and styled lines into HTML. Whatever a user or an agent wrote stays text."""

import re
from collections.abc import Sequence
from functools import lru_cache

from markdown_it import MarkdownIt
from markdown_it.renderer import RendererHTML
from markdown_it.token import Token
from markdown_it.utils import EnvType, OptionsDict
from markupsafe import Markup, escape
from rich.console import Console
from rich.text import Text

from agent_rooms.common.text import lines
from agent_rooms.messages.mentions import find_mentions

_COLOURS = ("red", "green", "yellow", "cyan")
_console = Console()


class _Renderer(RendererHTML):
    def text(self, tokens: Sequence[Token], idx: int, options: OptionsDict, env: EnvType) -> str:
        text, parts, end = tokens[idx].content, [], 0
        for mention in find_mentions(text, env["mentions"]):
            if mention.known and env["mentions"]:
                parts.append(escape(text[end : mention.start]))
                end = mention.end
                parts.append(Markup('<b class="mention">{}</b>').format(text[mention.start : end]))
        return "".join([*parts, escape(text[end:])])

    def renderToken(
        self, tokens: Sequence[Token], idx: int, options: OptionsDict, env: EnvType
    ) -> str:
        token = tokens[idx]
        if token.type == "link_open":
            token.attrs |= {"target": "_blank", "rel": "noopener noreferrer"}
        elif style := token.attrs.pop("style", None):  # The content security policy forbids these.
            token.attrs["class"] = str(style).removeprefix("text-align:")
        elif token.type.startswith("heading"):  # The page's own headings come first.
            token.tag = "h4"
        return super().renderToken(tokens, idx, options, env)


class _Markdown(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return re.match(r"https?://", url, re.IGNORECASE) is not None


_markdown = _Markdown("js-default", {"breaks": True, "linkify": True}, renderer_cls=_Renderer)
# A reference's definition would be hidden, and an entity could spell a control character.
_markdown.disable(["image", "reference", "entity"])
if _markdown.linkify:
    _markdown.linkify.set({"fuzzy_link": False, "fuzzy_email": False})  # `setup.py` is a file.


def visible(value: object) -> object:
    """Spell out the control characters in a text, such as those that reverse its direction."""
    return "\n".join(lines(value)) if type(value) is str else value


@lru_cache(maxsize=1024)
def markdown(text: str, mentions: tuple[str, ...] = ()) -> Markup:
    return Markup(_markdown.render(str(visible(text)), {"mentions": mentions}))


def styled(text: Text) -> Markup:
    """Convert a line that was made for a terminal, and keep the colours that have a meaning."""
    parts = []
    for words, style, _ in text.render(_console):
        colour = style.color.name if style and style.color else ""
        span = Markup('<span class="{}">{}</span>').format(colour, words)
        parts.append(span if colour in _COLOURS else escape(words))
    return Markup().join(parts)
