"""Styling and laying out a message's text."""

from itertools import count

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

from agent_rooms.common.text import MAX_TEXT, lines
from agent_rooms.tui import markup
from agent_rooms.tui.body import Body

PIECES = [
    *("\n", "\r\n", "\r", "\t", " ", "    ", "*", "**", "_", "__", "`", "~~", "|", "\\", "\x1b[2J"),
    *("\n# ", "\n- ", "\n> ", "\n1. ", "\n|a|b|", "\n|---|---|", "\n```\n", "@@ -1 +1 @@", "\n+"),
    *("word", "@human", "[b]", "list[str]", "请看", "e\u0301", "👩‍💻", '"', "$ ", "x" * 210),
    *(f"\n```{language}\n" for language in markup.LANGUAGES),
]
TEXTS = st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=40).map("".join)


def styles(text):
    styled = markup.styled(lines(text))
    return {(styled.plain[span.start : span.end], span.style) for span in styled.spans}


def drawn(text, width):
    body = Body(text, (), width)
    return [body.draw(row).plain.rstrip() for row in body.rows]


@given(TEXTS)
def test_styling_keeps_every_character(text):
    assert markup.styled(lines(text)).plain == "\n".join(lines(text))


@given(TEXTS, st.integers(8, 80))
def test_the_rows_hold_every_character_and_fit(text, width):
    body, rebuilt = Body(text, (), width), [""] * len(lines(text))
    for row in body.rows:
        rest = body.draw(row).plain
        assert cell_len(rest.removesuffix(" ")) <= width
        for filler, start, end in row.parts:
            rest = rest.removeprefix(filler)
            rebuilt[row.line] += rest[: end - start]
            rest = rest[end - start :]
    assert rebuilt == [line.expandtabs(4) for line in lines(text)]


@pytest.mark.parametrize(
    ("text", "part", "style"),
    [
        ("## Plan", "Plan", "bold underline"),
        ("a **big `x`** one", "big `x`", "bold"),
        ("a *small* one", "small", "italic"),
        ("see `a*b*c`", "a*b*c", "color(37)"),
        ("1. first", "1. ", "color(37)"),
        ("|a|b|\n|-|-|", "|a|b|", "bold"),
        ("```py\ndef f(): pass\n```", "def", "color(134)"),
        ("Run: ```py\ndef f(): pass\n```", "def", "color(134)"),
        ("```py\nx\n```\n```sql\nSELECT 1\n```", "SELECT", "color(134)"),
        ("```py\n" + "x" * 3000 + "\nreturn", "return", "color(134)"),
        ("```\n@@ -1 +1 @@\n-old\n+new\n```", "+new", "color(71)"),
    ],
)
def test_what_is_styled(text, part, style):
    assert (part, style) in styles(text)


@pytest.mark.parametrize(
    "text", ["__init__.py", "list[str]", "a_b_c", "2 * 3 * 4", "src/**/*.py", "f(*a, **k)", "#db"]
)
def test_what_only_looks_like_markdown(text):
    assert styles(text) == set()


def test_wrapped_code_and_items_keep_their_indentation():
    code = "```\n        return first + second\n+    call(first, second, third)\n```"
    assert drawn(code, 24)[1:5] == [
        "        return first +",
        "        second",
        "+    call(first, second,",
        "     third)",
    ]
    assert drawn("  - one two three", 12) == ["  - one two", "    three"]


def test_a_table_is_lined_up_only_if_it_fits():
    table = "| a | b |\n|---|---|\n| longer | 请 |"
    assert drawn(table, 15) == ["| a      | b  |", "|--------|----|", "| longer | 请 |"]
    assert drawn(table, 14)[0] == "| a | b |"


@pytest.mark.parametrize("language", markup.LANGUAGES)
def test_hostile_code_is_shown(language):
    """A lexer that backtracked without end would run into the test's time limit."""
    for unit in (" ", " \n", '"\\', "/*", "a(", "${", "<a ", "a."):
        code = "\n".join([(unit * 200)[:200]] * 10)
        assert markup.styled(lines(f"```{language}\n{code}")).plain.endswith(code)


@pytest.mark.parametrize("unit", ["*a ", "**a", "`", "` ", "_a ", "|", "- ", "> ", "\u0301", "\n"])
def test_hostile_prose_is_shown(unit):
    text = unit * (MAX_TEXT // len(unit))
    body = Body(text, (), 50)
    assert text.startswith(body.draw(body.rows[0]).plain)


def test_highlighting_stops_when_its_time_is_up(monkeypatch):
    monkeypatch.setattr(markup.time, "thread_time", count(step=0.01).__next__)
    styled = markup.styled(lines("```py\n" + "pass\n" * 100))
    assert 1 < len(styled.spans) < 20


def test_a_language_that_is_not_listed_stays_plain():
    assert styles("```perl\nprint 1;") == {("```perl", "dim")}


def test_styles_follow_the_text_into_wrapped_and_aligned_rows():
    body = Body("first\n- aaaa bbbb `c`\n|x|`y`|\n|long|z|", (), 12)
    rows = [body.draw(row) for row in body.rows]
    coloured = [row.plain[s.start : s.end] for row in rows for s in row.spans if "37" in s.style]
    assert coloured == ["- ", "c", "y"]
