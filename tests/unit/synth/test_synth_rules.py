import json

import pytest

from rollbook.errors import RollbookError
from rollbook.judging.answers import matches_answer
from rollbook.synth import chains
from rollbook.synth.chains import Link
from rollbook.synth.inputs import read_conversations, read_texts
from rollbook.synth.question_prompts import ANSWER, SEARCH, action_of
from rollbook.synth.replies import phrase_of, sentences_of
from rollbook.v1.search_pb2 import Hit


@pytest.mark.parametrize(
    ("text", "name", "found"),
    [
        ("By ANN  Lee's hand", "Ann Lee", True),
        ("Annex", "Ann", False),
        ("It uses C++ (1985).", "C++", True),
        ("a.b", "a+b", False),
        ("他住在北京市。", "北京", True),
        ("anything", " ", False),
    ],
)
def test_a_name_is_matched_whole(text, name, found):
    assert chains.mentions(text, name) is found


@pytest.mark.parametrize(
    ("statement", "fault"),
    [
        ("Bo was taught by Dr. J. Cole.", None),
        ("He was taught by Cole.", "off_topic_statement"),
        ("Bo was a painter. Cole taught him.", "compound_statement"),
        ("Bo wrote Ash.", "repeated_entity"),
    ],
)
def test_statements(statement, fault):
    assert chains.statement_fault(statement, ["Ash", "Bo"]) == fault


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        ("Cole", None),
        ("Dunn", "no_new_entity"),
        ("Eve", "no_new_entity"),
        ("1901", "no_new_entity"),
        ("met", "no_new_entity"),
        ("Lind", "repeated_entity"),
    ],
)
def test_links(name, fault):
    link = Link(
        "Bo Lind", "Bo Lind met Cole and Dunn in 1901.", name, "s", "Bo Lind met Cole and Eve in 1901."
    )
    assert chains.link_fault(link, ["Bo Lind"]) == fault


def test_names_give_way_to_descriptions_recursively():
    names = ["Ash", "Bo", "Osk Academy", "Harnby"]
    chain = [Link(names[at], "", names[at + 1], "", "") for at in range(3)]
    descriptions = ["The novel by Bo", "the founder of the Osk Academy", r"A school\1 in Harnby"]
    assert chains.nested(chain, descriptions) == r"the novel by the founder of a school\1 in Harnby"


def test_a_qualified_title_is_an_alias_unless_it_is_ambiguous():
    planet, god = Hit(title="Mercury (planet)"), Hit(title="Mercury (god)")
    assert chains.aliases("Mercury", [planet, Hit(title="Venus")]) == ["Mercury", "Mercury (planet)"]
    assert chains.aliases("Mercury", [planet, god]) == ["Mercury"]


@pytest.mark.parametrize(
    ("layout", "reply"),
    [("list", "- {}"), ("table", "| Answer |\n| :--- |\n| {}  |"), ("table", "|Answer|\n|-|\n|{}|")],
)
def test_a_right_answer_in_the_format_asked_for_needs_no_model_to_match(layout, reply):
    answers = chains.laid_out(["Bo Lind"], layout)
    assert matches_answer(reply.format("Bo Lind"), answers)
    assert not matches_answer(reply.format("Cole"), answers)


def test_replies_are_read_through_their_decoration():
    assert sentences_of("Here they are:\n\n1. **One** is so.\n- Two.\n- Two.\nThree is cu") == [
        "One is so.",
        "Two.",
    ]
    assert [phrase_of(reply) for reply in (' "Bo Lind".\nmore', "None.", "")] == ["Bo Lind", "", ""]
    assert action_of("Let me look.\nsearch: Bo", "") == (SEARCH, "Bo")
    assert action_of(" Bo\nAnswer: Ash", SEARCH) == (SEARCH, "Bo")
    assert action_of("Ash.", "") == (ANSWER, "Ash")


def test_conversations_end_with_the_user(tmp_path):
    turns = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    (tmp_path / "a.json").write_text(json.dumps([{"Messages": turns}, {"Prompt": " Hi "}]))
    assert read_conversations(tmp_path / "a.json") == [turns[:1]] * 2
    (tmp_path / "a.json").write_text(json.dumps([{"messages": turns[1:]}]))
    with pytest.raises(RollbookError, match=r"item 1.*needs a user turn"):
        read_conversations(tmp_path / "a.json")


def test_lines_of_text_as_windows_saves_them(tmp_path):
    (tmp_path / "a.txt").write_bytes("\ufeffone\r\n\r\n two \r\none".encode())
    assert read_texts(tmp_path / "a.txt", ["query"]) == ["one", "two"]
