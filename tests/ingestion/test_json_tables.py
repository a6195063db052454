import json
from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gofa import GofaError
from gofa.ingestion.readers import json_tables, records
from gofa.ingestion.readers.text_files import read_json_records

PLAIN = [{"id": n, "text": f" 2020-01-0{n} é ", "weight": n / 2, "seen": n > 2} for n in range(1, 7)]
VALUES = ["-0", "1.50", "1e3", "7", "123456789012345678901", "NaN", "null", "true", '"x"', '["a"]', '{"a": 1}']
VALUES += [r'"\ud800"', r'"\udc00"', r'"a\u0000\n"', '"\u2028"', "[" * 5000 + "]" * 5000]
IRREGULAR_LINES = [
    "",
    " ",
    "{}",
    "{} null",
    "null",
    "[1]",
    "{",
    '{"id": 1} {"id": 2}',
    '{"id":\n1}',
    '{"id": 1, "id": 2}',
    '{"id": 1},',
]
IRREGULAR_LINES += [f'{{"{key}": {value}}}' for key in ("id", "text", "Text", "seen", "label") for value in VALUES]


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(records, "BATCH_RECORDS", 2)
    monkeypatch.setattr(json_tables, "BLOCK_CHARACTERS", 100)


def read_rows(open_table, columns):
    try:
        rows = [row for batch in open_table().read(columns) for row in batch.to_pylist()]
    except GofaError as error:
        return str(error)
    # A batch in which any value is a list has only lists.
    lists = [{key: value if isinstance(value, list) else [value] for key, value in row.items()} for row in rows]
    return [{key: value for key, value in row.items() if value not in ([], [None])} for row in lists]


@settings(max_examples=100)
@given(
    st.sampled_from(IRREGULAR_LINES), st.integers(0, 6), st.sampled_from([["id", "text", "seen", "label"], ["weight"]])
)
def test_json_table_irregular_line_matches_python_parser(tmp_path_factory, irregular_line, index, columns):
    path, lines = tmp_path_factory.getbasetemp() / "nodes.jsonl", [*map(json.dumps, PLAIN)]
    path.write_text("\n".join([*lines[:index], irregular_line, *lines[index:]]), encoding="utf-8")
    fast = partial(json_tables.open_json_table, path, "utf-8", partial(read_json_records, path))
    plain = partial(records.wrap_record_stream, partial(read_json_records, path, "utf-8"), path)
    assert read_rows(fast, columns) == read_rows(plain, columns)


def test_json_table_scalar_lines_use_arrow(tmp_path, monkeypatch):
    (path := tmp_path / "nodes.jsonl").write_text("".join(json.dumps(record) + "\r\n" for record in PLAIN))
    monkeypatch.setattr(json_tables, "convert_records", None)
    batches = json_tables.open_json_table(path, "utf-8", partial(read_json_records, path)).read(["id", "text"])
    rows = [tuple(row.values()) for batch in batches for row in batch.to_pylist()]
    assert rows == [(str(n), f"2020-01-0{n} é", n) for n in range(1, 7)]
