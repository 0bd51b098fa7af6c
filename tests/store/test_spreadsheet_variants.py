import csv
import io
import tempfile
import zipfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stepbench.core.errors import UsageError
from stepbench.store.files import MAX_TEXT_BYTES
from stepbench.store.importers.gpu_benchmark import read_timings

ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]


def workbook():
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        archive.writestr(zipfile.ZipInfo("xl/workbook.xml"), "<workbook/>")
    return data.getvalue()


def read(content):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "timings.csv")
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return {model: [s * 1e3 for s in samples] for model, samples in read_timings(path).items()}


@settings(derandomize=True, database=None, max_examples=200, deadline=None)
@given(
    steps=st.lists(st.tuples(*[st.integers(1, 10**8)] * 2), min_size=1, max_size=6),
    encoding=st.sampled_from(ENCODINGS),
    delimiter=st.sampled_from(",;\t|"),
    mark=st.sampled_from(".,"),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    title=st.sampled_from([[], [["R\xe9sultats"]], [["Exported", "2024"], []]]),
    index=st.sampled_from([None, "", "Unnamed: 0", "Step"]),
    case=st.sampled_from([str.lower, str.upper, str.title]),
    grouping=st.booleans(),
    blank_rows=st.booleans(),
)
def test_a_spreadsheet_changes_no_number(
    steps, encoding, delimiter, mark, ending, title, index, case, grouping, blank_rows
):
    notation = str.maketrans(".,", ".," if mark == "." else ",.")
    rows = [[case("resnet50"), case("vgg16")]]
    rows += [
        [format(n / 1e4, ",.4f" if grouping else ".4f").translate(notation) for n in step] for step in steps
    ]
    if index is not None:
        rows = [[number - 1 if number else index, *row] for number, row in enumerate(rows)]
    if blank_rows:
        rows = [line for row in rows for line in (row, [""] * len(row))]
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator=ending).writerows(title + rows)
    expected = [pytest.approx([step[column] / 1e4 for step in steps]) for column in (0, 1)]
    assert read(text.getvalue().encode(encoding)) == dict(zip(("resnet50", "vgg16"), expected, strict=True))


@pytest.mark.parametrize(
    "content",
    [
        "a;b\n61,686;1,500\n",
        "a,b\n61.686,1.500\n",
        "```csv\na,b\n\uff161.686,\xa01.5\n```\n",
        "sep=;\na;b\n61,686;1,5\n",
        "a,b,,\n 61.686 , 1.5e0 ,,\n",
    ],
)
def test_short_numbers(content):
    assert read(content) == {"a": [pytest.approx(61.686)], "b": [pytest.approx(1.5)]}


def test_a_column_of_remarks_has_no_samples():
    assert read("a,b,notes\n1.5,2.5,warm\n1.5,2.5,\n")["notes"] == []


def test_a_counting_column_of_any_name_is_an_index():
    assert list(read("Lauf,a\n1,5.5\n2,5.6\n3,5.7\n")) == ["a"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "empty"),
        ("a,b\n", "no row of model names"),
        ("1.5,2.5\n1.5,2.5\n", "no row of model names"),
        ("a,b\n1.5,2.5\n1.5,#REF!\n", "line 3, column b: '#REF!' is not a number"),
        ("a,b\n1.5,2.5\n1.5,nan\n", "'nan' is not a number"),
        ("a,b\n1.5,-2.5\n", "not a step's time"),
        ("a;b\n314.486.026.763.916;2.763.916.123\n", "not a step's time"),
        ('a,b\n"1,234",987\n', "decimal mark or a thousands separator"),
        ("a;b\n1.5;2,5\n", "another decimal mark"),
        ("a,b\n1.5,2.5\n1.", "line 3 does not fit the header"),
        ("a,b\n1,5,2,5\n", "line 2 does not fit the header"),
        (",a,b\n0,1.5,2.5\nmean,1.5,2.5\n", "'mean' is not a row number"),
        ("label,a,b\n,1.5,2.5\nAverage,1.5,2.5\n", "'Average' marks a row that is not a step"),
        ("a,A\n1.5,2.5\n", "names 'a' 2 times"),
        (workbook(), "workbook"),
        ("," * 30_000, "limit of 20,000 columns"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_refusals_name_the_cause(content, cause):
    with pytest.raises(UsageError, match=cause):
        read(content)


def test_a_huge_file_is_refused_unread(tmp_path):
    with (tmp_path / "big.csv").open("wb") as file:
        file.truncate(MAX_TEXT_BYTES + 1)
    with pytest.raises(UsageError, match="limit of 16 MiB"):
        read_timings(tmp_path / "big.csv")


def test_a_word_in_the_first_step_does_not_make_it_the_header(tmp_path):
    (tmp_path / "a.csv").write_text("resnet50,vgg16\nNaN,12.5\n31.25,12.5\n")
    with pytest.raises(UsageError, match="line 2, column resnet50: 'NaN' is not a number"):
        read_timings(tmp_path / "a.csv")
