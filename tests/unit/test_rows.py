import pytest

from rollbook import rows
from rollbook.errors import RollbookError
from rollbook.rows import read_json_lines
from rollbook.sandbox.triplets import task_of


def read_triplets(path):
    return map(task_of, read_json_lines(path))


@pytest.fixture
def saved(tmp_path):
    def save(content):
        path = tmp_path / "rows.jsonl"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


def test_bom_crlf_and_blank_lines_change_only_line_numbers(saved):
    path = saved('\ufeff{"a": "é\u2028"}\r\n\r\n  \r\n{"a": 2}')
    assert [(row.line, row.fields) for row in read_json_lines(path)] == [(1, {"a": "é\u2028"}), (4, {"a": 2})]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b"{'a': 1}", "not JSON"),
        (b"[1]", "not a JSON object"),
        (b'{"a": "\xe9"}', "not UTF-8"),
        (b"[" * 100_000, "not JSON"),
        (b'{"a": ' + b"9" * 5000 + b"}", "not JSON"),
        (b" " * (2 << 20), "longer than 1 MiB"),
    ],
    ids=range(6),
)
def test_a_broken_line_is_named_after_the_rows_before_it(saved, monkeypatch, line, cause):
    monkeypatch.setattr(rows, "MAX_LINE_BYTES", 1 << 20)
    found = read_json_lines(saved(b"{}\n" + line))
    assert next(found).fields == {}
    with pytest.raises(RollbookError, match=rf"rows\.jsonl, line 2: it is {cause}"):
        next(found)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(RollbookError, match=r"Cannot read .*absent"):
        list(read_json_lines(tmp_path / "absent"))


def test_triplets_take_either_name_for_program_and_inputs(saved):
    path = saved('{"code": "a", "input": "", "inputs": null}\n{"program": "b", "inputs": ["1", "2"], "x": 0}')
    assert [(task.program, task.inputs) for task in read_triplets(path)] == [("a", [""]), ("b", ["1", "2"])]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"input": "1"}', '"program" is missing'),
        ('{"program": "a", "input": 1}', '"input" must be a string'),
        ('{"program": "a", "inputs": "12"}', "must be a list"),
        ('{"program": "a", "input": "1", "inputs": ["2"]}', "both"),
        ('{"program": "\\ud800", "input": "1"}', "surrogate"),
    ],
)
def test_a_broken_triplet_is_named(saved, line, cause):
    with pytest.raises(RollbookError, match=f"line 1: .*{cause}"):
        list(read_triplets(saved(line)))
