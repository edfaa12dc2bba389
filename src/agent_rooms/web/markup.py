"""Turns messages and styled lines into HTML. Whatever a user or an agent wrote stays text."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import pairwise
from urllib.parse import unquote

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
_WORD = re.compile(r"[^\W_]+")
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
        if token.type.startswith(("em_", "strong_")) and "_" in token.markup:
            return token.markup  # Here `__init__` is more often a name than emphasis.
        if token.type == "list_item_open" and token.info:
            token.attrs["value"] = token.info  # An answer may refer to an item by its number.
        elif token.type == "link_open":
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
# A reference's definition would be hidden, and an entity could spell a control character. A
# backslash is more often part of a path or a command than an escape.
_markdown.disable(["image", "reference", "entity", "escape"])
if _markdown.linkify:
    _markdown.linkify.set({"fuzzy_link": False, "fuzzy_email": False})  # `setup.py` is a file.


def visible(value: object) -> object:
    """Spell out the control characters in a text, such as those that reverse its direction."""
    return "\n".join(lines(value)) if type(value) is str else value


def exact(text: str) -> str:
    """Also spell out what has no shape, such as a zero-width space. This is for a command."""
    return "".join(c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in text)


@lru_cache(maxsize=1024)
def markdown(text: str, mentions: tuple[str, ...] = ()) -> Markup:
    """Render a message. Show it as it was typed if Markdown would hide any of its words.

    That happens to a table's surplus cells, a link's title, and words after an opening fence.
    """
    text, env = str(visible(text)), {"mentions": mentions}
    tokens = _markdown.parse(text, env)
    shown = Counter(_WORD.findall(" ".join(_texts_in(tokens))))
    if Counter(_WORD.findall(text)) - shown or "[](" in text or any(map(_loses_a_star, tokens)):
        return Markup('<p class="typed">{}</p>').format(text)
    return Markup(_markdown.renderer.render(tokens, _markdown.options, env))


def _loses_a_star(line: Token) -> bool:
    """Return True if emphasis begins inside a word or a path, as in `2*3*4` or `rm a/*.o b/*.o`."""
    return any(
        token.type in ("em_open", "strong_open")
        and "*" in token.markup
        and re.search(r"[A-Za-z0-9/.=]$", before.content)
        for before, token in pairwise(line.children or ())
    )


def _texts_in(tokens: Sequence[Token]) -> Iterator[str]:
    """A link's address, a fence's language and a list item's number count as shown."""
    for token in tokens:
        yield from _texts_in(token.children) if token.children else [token.content]
        yield from token.info.split()[:1]
        yield f"{(address := str(token.attrs.get('href', '')))} {unquote(address)}"


def styled(text: Text) -> Markup:
    """Convert a line that was made for a terminal, and keep the colours that have a meaning."""
    parts = []
    for words, style, _ in text.render(_console):
        colour = style.color.name if style and style.color else ""
        span = Markup('<span class="{}">{}</span>').format(colour, words)
        parts.append(span if colour in _COLOURS else escape(words))
    return Markup().join(parts)
