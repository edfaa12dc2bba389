import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_rooms.common.errors import UserError
from agent_rooms.messages.names import (
    RESERVED,
    check_new_name,
    fold,
    is_name,
    near,
    parse_name,
    parse_room,
    seen_as,
)

AGENTS = {"api", "api-tests", "types", "revisão", "研究员"}
DECOMPOSED = unicodedata.normalize("NFD", "revisão")

letters = st.characters(categories=["Lu", "Ll", "Lo", "Nd"])
words = st.text(letters, min_size=1, max_size=8).filter(lambda word: fold(word) not in RESERVED)


@pytest.mark.parametrize(
    ("typed", "name"),
    [("Api", "api"), (" @API ", "api"), (DECOMPOSED, "revisão"), ("研究员", "研究员")],
)
def test_a_name_has_one_form(typed, name):
    assert parse_name(typed) == name


@pytest.mark.parametrize("typed", ["../x", "", " ", "a b", "a/b", "a+b", ".", "x" * 33, "a\x00"])
def test_a_bad_name_is_refused_with_the_rule(typed):
    with pytest.raises(UserError, match="1 to 32 letters"):
        parse_name(typed)


@pytest.mark.parametrize("typed", [*RESERVED, "@Human"])
def test_reserved_names(typed):
    with pytest.raises(UserError, match="reserved"):
        parse_name(typed)


@pytest.mark.parametrize("typed", ["#General", " general ", "# general", "＃GENERAL"])
def test_a_room_has_one_form(typed):
    assert parse_room(typed, None) == "general"


def test_both_parties_name_one_direct_room():
    assert parse_room("@Bob", "al") == parse_room(" @al", "bob") == "@al+bob"
    assert seen_as("@al+bob", "al") == "@bob"


def test_near_matches():
    assert near("apj", AGENTS) == ["api"]
    assert near("api-x", AGENTS)[0] == "api"
    assert near("frontend", AGENTS) == []


@given(st.text(max_size=40))
def test_any_accepted_name_is_stable_and_safe_as_a_file_name(typed):
    try:
        name = parse_name(typed)
    except UserError as refusal:
        assert "\n" not in str(refusal)
    else:
        assert is_name(name)
        assert not set(name) & set("/.+\0 ")


@given(words)
def test_composition_does_not_matter(word):
    assert parse_name(unicodedata.normalize("NFD", word)) == parse_name(word)


@pytest.mark.parametrize(
    ("word", "meant"),
    [
        ("everyone", "all"),
        ("here", "all"),
        ("channel", "all"),
        ("所有人", "all"),
        ("user", "human"),
    ],
)
def test_synonyms_suggest_the_reserved_names(word, meant):
    assert near(word, {*AGENTS, "all", "human"})[0] == meant
    assert meant not in near(word, AGENTS)


@pytest.mark.parametrize(
    ("typed", "offer"),
    [("Code Reviewer", "code-reviewer"), ("api.v2", "api-v2"), ("a - b!", "a-b"), ("all!", None)],
)
def test_a_bad_name_comes_with_a_valid_suggestion(typed, offer):
    with pytest.raises(UserError) as refusal:
        parse_name(typed)
    assert str(refusal.value).endswith(f"Did you mean {offer}?" if offer else "- or _.")


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("human\ufe0f", 'like "human"'),
        ("hum\u0430n", 'like "human"'),
        ("ＨＵＭＡＮ", 'like "human"'),
        ("𝐒𝐲𝐬𝐭𝐞𝐦", 'like "system"'),
        ("ʜᴜᴍᴀɴ", 'like "human"'),
        ("аӏӏ", 'like "all"'),
        ("us\u3164er", 'like "user"'),
        ("\u3164", "blank"),
        ("\uffa0\u0301", "blank"),
        ("api\ufe0f", "Did you mean api"),
    ],
)
def test_a_deceptive_name_cannot_be_taken_but_still_opens(typed, cause):
    name = parse_name(typed)
    with pytest.raises(UserError, match=cause):
        check_new_name(name)


def test_ordinary_names_can_be_taken():
    for name in [*AGENTS, "humano", "a11", "тест", "सहायक", "리뷰어", "human"]:
        assert check_new_name(name) is None


def test_a_run_of_marks_is_not_sorted():
    marks = "a" + "\u0301" * 16_000 + "\u0316" * 15_999
    assert fold(marks) == marks
    with pytest.raises(UserError, match="1 to 32"):
        parse_name(marks)
