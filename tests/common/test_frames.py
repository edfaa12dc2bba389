import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_rooms.common import frames
from agent_rooms.common.errors import UserError


def split(data, size):
    splitter = frames.Splitter()
    chunks = [data[start : start + size] for start in range(0, len(data), size)]
    return [line for chunk in [*chunks, b""] for line in splitter.feed(chunk)]


@given(st.lists(st.text()), st.integers(1, 50))
def test_any_text_survives_any_chunking(texts, size):
    data = b"".join(frames.encode({"text": text}) for text in texts)
    assert [frames.decode(line)["text"] for line in split(data, size)] == texts


def test_nothing_that_ends_a_line_or_acts_on_a_terminal_is_left_raw():
    text = "\u2028\u2029\x85\x9b\x1b\r\n\x7f"
    line = frames.encode({"text": text})
    assert line[:-1].decode("ascii").isprintable()
    assert frames.decode(line) == {"text": text}


def test_a_last_line_needs_no_newline():
    assert split(b"a\r\n\n  \nb", 1) == [b"a\r", b"b"]


def test_an_overlong_line_keeps_only_its_ends_and_the_next_is_intact():
    longest = b"x" * frames.MAX_LINE
    fits, overlong, after = split(longest + b"\n<" + longest + b">\nnext\n", 65536)
    assert (fits, after) == (longest, b"next")
    assert overlong == frames.Overlong(b"<" + b"x" * 1023, b"x" * 1023 + b">")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b"{", "Not valid JSON"),
        (b"[1]", "JSON object"),
        (b"[" * 500_000, "limit of 100 levels"),
        (b'{"n":' + b"9" * 10_000 + b"}", "Not valid JSON"),
    ],
    ids=["cut", "list", "deep", "huge number"],
)
def test_bad_lines_name_their_cause(line, cause):
    with pytest.raises(UserError, match=cause):
        frames.decode(line)


def test_brackets_in_text_are_not_nesting():
    data = {"text": '\\"[{' * 5000}
    assert frames.decode(frames.encode(data)) == data


pieces = [
    b'{"a":',
    b"[",
    b"]",
    b"}",
    b'"',
    b"\\",
    b"\\ud800",
    b"1e999",
    b"\xff",
    b"\xe2\x80",
    b"\n",
]


@given(st.lists(st.sampled_from(pieces) | st.binary(max_size=3)).map(b"".join), st.integers(1, 9))
def test_any_bytes_give_the_same_lines_in_any_chunks_and_each_is_an_object_or_refused(data, size):
    lines = split(data, size)
    assert lines == [line for line in data.split(b"\n") if line.strip()]
    for line in lines:
        try:
            assert frames.encode(frames.decode(line)).startswith(b"{")
        except UserError as refusal:
            assert "\n" not in str(refusal)
