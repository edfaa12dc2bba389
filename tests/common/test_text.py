import unicodedata

from hypothesis import given
from hypothesis import strategies as st

from agent_rooms.common.text import fenced, searchable


@given(st.text("aÉßﬁ한 \n\u0301\u0316\u0345\u0f73ｶﾞ", min_size=60, max_size=140) | st.text())
def test_searching_in_pieces_means_the_same_as_in_one(text):
    plain = "".join(c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))
    assert searchable(text) == " ".join(plain.casefold().split())


def test_no_long_run_of_marks_is_sorted(monkeypatch):
    sizes, normalize = [], unicodedata.normalize
    monkeypatch.setattr(
        unicodedata,
        "normalize",
        lambda form, text: sizes.append(len(text)) or normalize(form, text),
    )
    assert searchable("a" + "\u0301" * 16_000 + "\u0316" * 15_999) == "a"
    assert max(sizes) < 100


def test_prose_beside_a_fence_is_not_shown_as_code():
    lines = ["see ```", "x", "```  ", "so", "~~~", "y", "~~~ done"]
    assert fenced(lines) == [False, True, True, False, True, True, False]
