"""Reading the user's questions and rubrics."""

import math
from collections.abc import Callable
from pathlib import Path

from rollbook.conversations import listed, require_no_tools, turns_of
from rollbook.errors import RollbookError
from rollbook.recipes.recipe import Row
from rollbook.records import Record, read_records

_QUESTION_FIELDS = ("question", "problem", "prompt")
_ANSWER_FIELDS = ("answers", "answer", "golden_answers", "aliases", "answer_aliases")


def read_questions(path: str) -> list[Row]:
    def question(record: Record) -> Row:
        answers = [answer for name in _ANSWER_FIELDS for answer in _texts(record, name)]
        if not answers:
            raise record.error('"answer" is missing or empty. Give it, or a list of "answers".')
        return {"messages": _conversation(record), "answers": list(dict.fromkeys(answers))}

    return _read(path, question)


def read_rubrics(path: str) -> list[Row]:
    def rubric(record: Record) -> Row:
        if not (rubrics := _texts(record, "rubrics")):
            raise record.error('"rubrics" is missing or empty. Give a list of what a good reply does.')
        return {"messages": _conversation(record), "rubrics": rubrics}

    return _read(path, rubric)


def _read(path: str, convert: Callable[[Record], Row]) -> list[Row]:
    if rows := [convert(record) for record in read_records(Path(path).expanduser())]:
        return rows
    raise RollbookError(f"{path} holds no rows")


def _conversation(record: Record) -> list[Row]:
    if record.has("messages"):
        turns = turns_of(record, "messages")
        if not turns or turns[-1]["role"] != "user" or not turns[-1]["content"].strip():
            raise record.error('"messages" must end with a user turn that is not empty.')
        require_no_tools(record, turns)
        return turns
    name = next(filter(record.has, _QUESTION_FIELDS), _QUESTION_FIELDS[0])
    if not (text := record.text(name).replace("\r\n", "\n").strip()):
        raise record.error(f'"{name}" is empty.')
    return [{"role": "user", "content": text}]


def _texts(record: Record, name: str) -> list[str]:
    value = record.fields.get(name)
    # A CSV cell holds a list as JSON. A lone answer may itself be written in brackets.
    if name != "answer" and isinstance(value, str) and value.strip()[:1] + value.strip()[-1:] == "[]":
        value = listed(record, name)
    items = value if isinstance(value, list) else [] if value is None else [value]
    # pandas writes an empty cell as NaN.
    items = [item for item in items if not (isinstance(item, float) and math.isnan(item))]
    if not all(isinstance(item, str | int | float) and not isinstance(item, bool) for item in items):
        raise record.error(f'"{name}" must be text, or a list of texts.')
    # A year that a table has stored as 1901.0 is still the answer 1901.
    texts = (str(int(item)) if isinstance(item, float) and item.is_integer() else str(item) for item in items)
    return [text.strip().encode(errors="replace").decode() for text in texts if text.strip()]
