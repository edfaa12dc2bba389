import unicodedata
from itertools import pairwise

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from agent_rooms.messages.mentions import find_mentions, find_misses
from agent_rooms.messages.names import RESERVED, fold, parse_name
from agent_rooms.session import agent_records, locks

AGENTS = {"api", "api-tests", "types", "revisão", "研究员", "web", "gpt-5", "小明", "api@devbox"}
DECOMPOSED = unicodedata.normalize("NFD", "revisão")

letters = st.characters(categories=["Lu", "Ll", "Lo", "Nd"])
words = st.text(letters, min_size=1, max_size=8).filter(lambda word: fold(word) not in RESERVED)
pieces = [*"@@@＠-_*` /.,:\n请\u0301", "api", "web", "小明", "devbox", "```", "~~~", "://", "\\n"]
soup = st.lists(st.sampled_from(pieces), max_size=20).map("".join)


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
        (r"done.\n@api go\r\n@web\t@小明\nnow", ["api", "web", "小明"], []),
        ("这个PR@api看一下 请看PR@web 谢谢 ok@小明", ["api", "web", "小明"], []),
        ("@小明review一下 @gpt-5お願い @web님 @小明2点", ["小明", "gpt-5", "web", "小明"], []),
        ("发给ops@api.example 用git@api:repo", [], []),
        ('@**api** @*api* @__api__ @[api] @"api" <@api> @`api` @\u200bapi', ["api"] * 8, []),
        ("＠ａｐｉ @**apj** HEAD@{1} @{upstream} @(x)", ["api"], ["apj"]),
        ("```\ncode\n``` @api look", ["api"], []),
        ("```\ncode```@api and\n@web", ["api", "web"], []),
        ("~~~\ncode\n~~~ so @api", ["api"], []),
        ("here: ```py\n@web\n```\n@api", ["api"], []),
        ("wrap it in ```\n@api", ["api"], []),
        ('```\nfence = "```"\n```py\n@api\n```', [], []),
        ("a stray ` then @api run `make @web`", ["api"], []),
        ("it`s done @api see (`x`), isn`t it", ["api"], []),
        ("see @api.md @gpt-5.1 @api.get() @app.route @api\\_x", [], []),
        ("ask @gpt-5. Or @api.Please @web...", ["gpt-5", "api", "web"], []),
        ("@everyone", [], ["everyone"]),
        ("@api@devbox, @API@DevBox请看", ["api@devbox"] * 2, []),
        ("@api@laptop @web@devbox @all@devbox", [], ["api@laptop", "web@devbox", "all@devbox"]),
        ("@api@social.example", [], []),
        ("@小明@研究员 @api请看@web", ["小明", "研究员", "api", "web"], []),
    ],
)
def test_mentions(text, known, unknown):
    found = list(find_mentions(text, AGENTS))
    assert [m.name for m in found if m.known] == known
    assert [m.name for m in found if not m.known] == unknown


@pytest.mark.parametrize(
    ("text", "missed"),
    [
        ("api, please review", "api"),
        ("API: the schema changed", "api"),
        ("Done. Web, your turn", "web"),
        ("Status\n- **api**: can you rerun it?\n- web: green", "api"),
        ("api and web, please review", "api web"),
        ("api can you look", "api"),
        ("hey gpt-5", "gpt-5"),
        ("Merged.\ncc web", "web"),
        ("Could you take this, api?", "api"),
        ("human, which one?", "human"),
        ("小明，请看一下", "小明"),
        ("好的。小明请看", "小明"),
        ("@api/web", "api web"),
        ("@api,web look", "web"),
        ("@api and web: look", "web"),
        ("@ api look", "api"),
        ("thanks@api", "api"),
        ("@api.please look", "api"),
        ("@gpt-5.1", "gpt-5"),
        ("https://x.example/a,@api", "api"),
        ("[it](https://x.example)@all", "all"),
        ("```\nnever closed\n@api look", "api"),
        ("好`，@api 看`x`", "api"),
        ("`@api` is next", "api"),
        ("so `@api` please look", "api"),
        ("api, please review. @api", ""),
        ("@api, web is down", ""),
        ("@api@devbox look", ""),
        ("the api is down, and web too", ""),
        ("api is down. web works?", ""),
        ("api, web and db are down", ""),
        ("I changed db, web, api.", ""),
        ("Results\napi: 200 OK\nweb: 404", ""),
        ("api.get(x)\napi/users\napi-x, go\napi = 1\napi::run()", ""),
        ("All, of it", ""),
        ("see @api.md and @api.route('/')", ""),
        ("ops@api.example git@api:repo root@api ssh me@web", ""),
        ("https://social.example/@api?x=@web", ""),
        ("write `@api` or `ask @web`\n```\napi, please\n@web\n```", ""),
    ],
)
def test_a_name_that_seems_addressed_is_a_miss(text, missed):
    assert misses(text, AGENTS) == missed.split()


@pytest.mark.parametrize("unit", ["@" + "研" * 32, "@", "a, ", "api,", "@api,api", "`", "\n"])
def test_lookups_grow_no_faster_than_the_text(unit):
    class Counted:
        asked = 0

        def __contains__(self, name):
            self.asked += 1
            return name in AGENTS

    names, text = Counted(), unit * 200
    misses(text, names)
    assert names.asked <= 3 * len(text)


@given(
    words, st.sampled_from(["", " ", "(", "**", "\n", '"']), st.sampled_from(["", ",", ")", "."])
)
def test_any_name_can_be_mentioned_and_none_in_code(word, before, after):
    text, name = f"{before}@{word}{after}", parse_name(word)
    assert [(m.name, m.known) for m in find_mentions(text, {name})] == [(name, True)]
    assert list(find_mentions(f"```\n{text}\n```", {name})) == []


@given(soup)
def test_any_text_gives_ordered_mentions_that_span_their_names(text):
    found = list(find_mentions(text, AGENTS))
    assert all(first.end <= second.start for first, second in pairwise(found))
    for mention in found:
        assert text[mention.start] in "@＠"
        assert mention.name in fold(text[mention.start : mention.end])
        assert mention.known == (mention.name in {*AGENTS, "all", "human"})
    assert not set(misses(text, AGENTS)) & {m.name for m in found if m.known}


@given(soup, soup)
def test_outside_closed_code_a_plain_mention_is_never_silently_lost(before, after):
    text = f"{before} @types {after}"
    assume(text.count("`") < 2 and text.count("~~~") < 2)
    woken = [mention.name for mention in find_mentions(text, AGENTS)]
    assert "types" in woken + misses(text, AGENTS)


def test_many_long_mentions_need_few_disk_lookups(base, monkeypatch):
    base.agents.mkdir(parents=True)
    (base.agents / "api.json").write_text("{}")
    looks = []
    monkeypatch.setattr(locks, "is_held", lambda base, name: looks.append(name))
    text = "".join("@" + chr(0x4E00 + number) * 32 for number in range(960)) + " @api"
    assert [m.name for m in find_mentions(text, agent_records.Registered(base)) if m.known] == [
        "api"
    ]
    assert len(looks) <= 100


def misses(text, names):
    return find_misses(text, names, list(find_mentions(text, names)))
