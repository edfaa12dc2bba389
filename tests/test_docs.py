"""The manual's links lead somewhere, and it keeps up with the tools, commands and source tree."""

import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

import click
import pytest
from markdown_it import MarkdownIt

from agent_rooms.cli.main import program
from agent_rooms.server.toolbox import TOOLS

ROOT = Path(__file__).resolve().parents[1]
DOCS = ROOT / "docs"
MARKDOWN = MarkdownIt().enable("table")
# Code in the internals is taken for a source path if it has a slash, or is a Python file's name.
SOURCE_PATH = re.compile(r"[\w.-]+/[\w./-]*|\w+\.py")
# These only look like source paths: a folder of the stored data, and an MCP method.
NOT_SOURCE = ("tmp/", "tools/list")


def pages(root):
    return [*sorted(root.glob("*.md")), *sorted(root.glob("docs/**/*.md"))]


def blocks(page):
    return MARKDOWN.parse(page.read_text(encoding="utf-8"))


def inline(page, *types):
    """Return the page's links, images or pieces of code. Those in a code block do not count."""
    return [each for block in blocks(page) for each in block.children or () if each.type in types]


def anchors(page):
    """Return the anchors that GitHub gives the page's headings."""
    found, tokens = set(), blocks(page)
    for index, token in enumerate(tokens):
        if token.type == "heading_open":
            title = "".join(part.content for part in tokens[index + 1].children)
            anchor = first = re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")
            repeats = 0
            while anchor in found:
                repeats += 1
                anchor = f"{first}-{repeats}"
            found.add(anchor)
    return found


def relative_links(page):
    """Yield each relative link or image: as it is written, the file it names, and its anchor."""
    for token in inline(page, "link_open", "image"):
        written = token.attrGet("href") or token.attrGet("src")
        url = urlsplit(written)
        if not url.scheme:
            target = (page.parent / unquote(url.path)).resolve() if url.path else page
            yield written, target, unquote(url.fragment)


def broken_links(root):
    return [
        f"{page.relative_to(root)}: {written}"
        for page in pages(root)
        for written, target, anchor in relative_links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]


def unreachable_pages(root):
    unreached, to_visit = set(pages(root)), [root / "README.md"]
    while to_visit:
        if (page := to_visit.pop()) in unreached:
            unreached.remove(page)
            to_visit += [target for _, target, _ in relative_links(page)]
    return sorted(str(page.relative_to(root)) for page in unreached)


def missing_source_paths(root):
    return [
        f"{page.name}: {code.content}"
        for page in sorted(root.glob("docs/internals/*.md"))
        for code in inline(page, "code_inline")
        if SOURCE_PATH.fullmatch(code.content) and code.content not in NOT_SOURCE
        if not any((top / code.content).exists() for top in (root, root / "src/agent_rooms"))
    ]


def tools_without_example(page, tools):
    """Return the tools that lack a heading, or a call with a result on the line below it."""
    examples = "\n".join(block.content for block in blocks(page) if block.type == "fence")
    called = set(re.findall(r"^\w+> (\w+)\(.*\)\n.", examples, re.MULTILINE))
    return sorted(set(tools) - (called & anchors(page)))


def commands_without_row(page, commands):
    """Return the commands that are not in the first column of the page's first table."""
    table = re.search(r"(^\|.*\n)+", page.read_text(encoding="utf-8"), re.MULTILINE)[0]
    first_column = " ".join(row.split("|")[1] for row in table.splitlines())
    listed = {code.split()[0] for code in re.findall(r"`([^`]+)`", first_column)}
    return sorted(set(commands) - listed)


def test_every_link_image_and_anchor_leads_somewhere():
    assert broken_links(ROOT) == []


def test_every_page_can_be_reached_from_the_readme():
    assert unreachable_pages(ROOT) == []


def test_the_source_paths_in_the_internals_exist():
    assert missing_source_paths(ROOT) == []


def test_every_tool_has_a_section_with_an_example():
    assert tools_without_example(DOCS / "reference/tools.md", TOOLS) == []


def test_every_command_is_listed():
    commands = program.list_commands(click.Context(program))
    assert commands_without_row(DOCS / "reference/commands.md", commands) == []


@pytest.fixture
def faulty(tmp_path):
    """A small manual that has each fault beside a sound case of the same kind."""
    files = {
        "README.md": (
            "# Top\n[a](docs/tools.md#send) [b](docs/tools.md#gone) [c](#top) [d](#bottom)\n"
            "![e](docs/gone.svg) [f](https://example.org) `[g](code.md)` [h](docs/commands.md)\n"
        ),
        "docs/tools.md": (
            "## `send`\n## `bare`\n[a](internals/map.md) [b](gone.md)\n"
            "```text\n# gone\napi> send()\nSent.\n\napi> bare()\n\napi> untitled()\nDone.\n```\n"
        ),
        "docs/commands.md": "| Command | Does |\n|---|---|\n| `who`, `tail ROOM` | See `kick` |\n",
        "docs/internals/map.md": "`hub/ledger.py`, `hub/pulse.py`, `wire.py`, `docs/`, `Hub.send`",
        "docs/orphan.md": "[Only itself](orphan.md) links here.",
        "src/agent_rooms/hub/ledger.py": "",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text, encoding="utf-8")
    return tmp_path.resolve()


def test_a_broken_link_image_or_anchor_is_found(faulty):
    assert broken_links(faulty) == [
        "README.md: docs/tools.md#gone",
        "README.md: #bottom",
        "README.md: docs/gone.svg",
        "docs/tools.md: gone.md",
    ]


def test_an_orphan_is_found(faulty):
    assert unreachable_pages(faulty) == ["docs/orphan.md"]


def test_a_source_path_that_has_moved_is_found(faulty):
    assert missing_source_paths(faulty) == ["map.md: hub/pulse.py", "map.md: wire.py"]


def test_an_undocumented_tool_or_command_is_found(faulty):
    tools, commands = ["send", "bare", "untitled"], ["who", "tail", "kick"]
    assert tools_without_example(faulty / "docs/tools.md", tools) == ["bare", "untitled"]
    assert commands_without_row(faulty / "docs/commands.md", commands) == ["kick"]
