import json

import pyarrow
import pyarrow.parquet
import pytest

from rollbook.errors import RollbookError
from rollbook.records import read_records

ROWS = [{"title": "Été", "text": 'a, "b"\nc'}, {"title": "Two", "text": "d"}]
SAVED = {
    "list.json": json.dumps(ROWS),
    "bom.JSON": "\ufeff" + json.dumps(ROWS, indent=1).replace('"title"', '"Title"'),
    "lines.jsonl": "\r\n\r\n".join(map(json.dumps, ROWS)).replace('"text"', '"TEXT"'),
    "plain.csv": 'title,text\nÉté,"a, ""b""\nc"\nTwo,d\n',
    "excel.csv": '\ufeff\r\n Title ,TEXT,,\r\nÉté,"a, ""b""\nc",,\r\n,,,\r\nTwo,d,,',
    "tabs.tsv": 'title\ttext\nÉté\t"a, ""b""\nc"\nTwo\td\n',
}


@pytest.mark.parametrize("name", SAVED)
def test_every_way_of_saving_gives_the_same_rows(tmp_path, name):
    (tmp_path / name).write_bytes(SAVED[name].encode())
    assert [record.fields for record in read_records(tmp_path / name)] == ROWS


def test_parquet_keeps_lists_and_knows_its_rows(tmp_path):
    path = tmp_path / "t.parquet"
    pyarrow.parquet.write_table(pyarrow.table({"Answers": [["a", "b"], None]}), path)
    first, second = read_records(path)
    assert first.texts("ANSWERS") == ["a", "b"]
    with pytest.raises(RollbookError, match='row 2: "answers" is missing'):
        second.texts("answers")


def test_a_csv_row_is_placed_at_its_first_line(tmp_path):
    (tmp_path / "t.csv").write_text(SAVED["plain.csv"])
    assert [record.line for record in read_records(tmp_path / "t.csv")] == [2, 4]


def test_a_cell_may_be_a_whole_book(tmp_path):
    (tmp_path / "t.csv").write_text("text\n" + "x" * 500_000)
    assert [len(record.text("text")) for record in read_records(tmp_path / "t.csv")] == [500_000]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", b'a,b\n1,"open\n2,3\n', "line 2: unexpected end of data"),
        ("t.csv", b"a,b\n1,2,3\n", "line 2: it has more cells than the header"),
        ("t.csv", b"a,A\n1,2\n", 'two fields are named "a"'),
        ("t.csv", "a\né".encode("cp1252"), "not UTF-8"),
        ("t.csv", "a\nb".encode("utf-16-le"), "not UTF-8"),
        ("t.json", b'{"a": 1}\n{"a": 2}', "name it .jsonl"),
        ("t.json", b'{"a": 1}', "must hold a list"),
        ("t.json", b'[{"a": 1}, 2]', "item 2: it is not a JSON object"),
        ("t.json", b"[" * 100_000, "too deeply nested"),
        ("t.parquet", b"not parquet at all", "as Parquet"),
        ("t.xlsx", b"", "must end in one of"),
        ("t.parquet", None, "No such file"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_file_is_explained(tmp_path, name, content, message):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(RollbookError, match=message):
        list(read_records(tmp_path / name))
