import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_rooms.core.errors import Refusal
from agent_rooms.core.mentions import find_mentions
from agent_rooms.core.names import RESERVED, fold, is_name, near, parse_name, parse_room, seen_as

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
    with pytest.raises(Refusal, match="1 to 32 letters"):
        parse_name(typed)


@pytest.mark.parametrize("typed", [*RESERVED, "@Human"])
def test_reserved_names(typed):
    with pytest.raises(Refusal, match="reserved"):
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
    except Refusal as refusal:
        assert "\n" not in str(refusal)
    else:
        assert is_name(name)
        assert not set(name) & set("/.+\0 ")


@given(words)
def test_composition_does_not_matter(word):
    assert parse_name(unicodedata.normalize("NFD", word)) == parse_name(word)


@pytest.mark.parametrize(
    ("text", "known", "unknown"),
    [
        ("@api-tests, (@api-tests) **@api-tests**", ["api-tests"] * 3, []),
        ("ask @API. 请@api 看", ["api", "api"], []),
        ("请@api看一下 @研究员请看", ["api", "研究员"], []),
        ("_@api_ @api--see @api's -@api ＠api", ["api"] * 5, []),
        ("⚠️@api ➡️@api", ["api", "api"], []),
        ("@api请看src/main.py 请@api看README.md", ["api", "api"], []),
        ("@api/@types", ["api", "types"], []),
        (f"@{DECOMPOSED}!", ["revisão"], []),
        ("@all @Human", ["all", "human"], []),
        ("@api-x @apj @apis", [], ["api-x", "apj", "apis"]),
        ("`@api` and ``a ` @api``", [], []),
        ("a lone ` and @api", ["api"], []),
        ("```py\n@api\n```\n@types", ["types"], []),
        ("```\r\n@api\r\n```\r\n@types", ["types"], []),
        ("~~~\n@api\n~~~\n```@api``` @types", ["types"], []),
        ("````\n```\n@api\n```\n````", [], []),
        ("- ```\n  @api\n  ```\n@types", ["types"], []),
        ("```\nnever closed @api", [], []),
        (
            "ops@api.example git@api:repo josé@api.pt jose\u0301@api.pt 用户@api.cn a_@api.io",
            [],
            [],
        ),
        ("install @types/node or @scope/pkg", [], []),
        ("https://social.example/@api?x=@types www.x.example/@api", [], []),
        ("a @ b, @-, @", [], []),
    ],
)
def test_mentions(text, known, unknown):
    found = list(find_mentions(text, AGENTS))
    assert [m.name for m in found if m.known] == known
    assert [m.name for m in found if not m.known] == unknown


@given(
    words, st.sampled_from(["", " ", "(", "**", "\n", '"']), st.sampled_from(["", ",", ")", "."])
)
def test_any_name_can_be_mentioned_and_none_in_code(word, before, after):
    text, name = f"{before}@{word}{after}", parse_name(word)
    assert [(m.name, m.known) for m in find_mentions(text, {name})] == [(name, True)]
    assert list(find_mentions(f"```\n{text}\n```", {name})) == []


@given(st.text("@api-_ `/.\n请", max_size=30))
def test_a_mention_spans_its_name(text):
    for found in find_mentions(text, AGENTS):
        assert fold(text[found.start : found.end]).startswith(f"@{found.name}")
