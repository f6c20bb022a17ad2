"""A file as people save it gives what a clean one gives, or a message that names the cause."""

import csv
import gzip
import io
import json
import tempfile
from datetime import date, datetime, timedelta
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import inputs_of, patient_rows
from shiftzoo.config import Config
from shiftzoo.core.errors import UserError
from shiftzoo.data.datasets.catalog import load_dataset
from shiftzoo.data.datasets.table_splits import named_splits
from shiftzoo.data.encoding.kinds import kinds_of
from shiftzoo.data.io import delimited, layout
from shiftzoo.data.io.column import Column
from shiftzoo.data.io.files import frame_table, read_in_chunks, read_table
from shiftzoo.data.io.table import Table

pytestmark = pytest.mark.filterwarnings("ignore::shiftzoo.core.errors.ShiftzooWarning")

SITES = {"A": "NA", "B": "007", "C": "Köln", "D": "D"}
ROWS = [
    {
        "site": SITES[row["site"]],
        "dose": None if i % 9 == 4 else float(row["dose"]),
        "cost": 995.5 + 3 * i,
        "ward": None if i % 11 == 5 else f"{row['ward']}, café",
        "seen": date(2024, 1, 1) + timedelta(5 * i),
        "ill": row["ill"],
    }
    for i, row in enumerate(patient_rows(80))
]


def text(
    separator=",", number=str, day=str, gap="", name=str, pad="", end="\n", above="", below="", rows=ROWS, **style
):
    def cell(value):
        spell = number if isinstance(value, float) else day if isinstance(value, date) else str
        return gap if value is None else f"{pad}{spell(value)}{pad}"

    file = io.StringIO()
    lines = [map(name, rows[0]), *(map(cell, row.values()) for row in rows)]
    csv.writer(file, delimiter=separator, lineterminator=end, **style).writerows(lines)
    return above + file.getvalue() + below


def german(value):
    return f"{value:,}".translate(str.maketrans(",.", ".,"))


def workbook():
    book, file = openpyxl.Workbook(), io.BytesIO()
    for row in [["Patients, 2024"], [], list(ROWS[0]), *(list(row.values()) for row in ROWS)]:
        book.active.append([None, *row])
    book.create_sheet("Read me", 0).append(["Exported by the ward"])
    book.save(file)
    return file.getvalue()


VARIANTS = {
    "tabs": lambda: text("\t"),
    "bars": lambda: text("|"),
    "semicolons and decimal commas": lambda: text(";", german, lambda day: day.strftime("%d.%m.%Y")),
    "quoted decimal commas": lambda: text(",", german),
    "thousands and dollars": lambda: text(number=lambda value: f"(${-value:,})" if value < 0 else f"${value:,}"),
    "spaces for thousands": lambda: text(
        ";", lambda value: german(value).replace(".", "\u202f").replace("-", "\u2212")
    ),
    "american dates": lambda: text(day=lambda day: f"{day.month}/{day.day}/{day:%y} 12:00 AM"),
    "british dates": lambda: text(day=lambda day: day.strftime("%d/%m/%Y")),
    "named months": lambda: text(day=lambda day: day.strftime("%B %d, %Y" if day.day % 2 else "%d-%b-%y")),
    "timestamps": lambda: text(day=lambda day: f"{day}T00:00:00Z"),
    **{f"missing as {gap}": lambda gap=gap: text(gap=gap) for gap in ("NULL", "n/a", "#N/A", "-", "NaN")},
    "capital names": lambda: text(name=lambda name: f" {name.upper()} "),
    "stray spaces": lambda: text(pad=" \xa0"),
    "spaces after quotes": lambda: text(quoting=csv.QUOTE_ALL).replace('",', '" , '),
    "CRLF and BOM": lambda: text(end="\r\n").encode("utf-8-sig"),
    "CR": lambda: text(end="\r"),
    "UTF-16": lambda: text("\t").encode("utf-16"),
    "UTF-16 with no mark": lambda: text().encode("utf-16-be"),
    "Windows-1252": lambda: text().encode("cp1252"),
    "separate accents": lambda: text().replace("ö", "o\u0308").replace("é", "e\u0301"),
    "title": lambda: text(above="Patients of 2024\n\n"),
    "padded title": lambda: text(";", above="Patients, 2024;;;;;\nExported;today;;;;\n;;;;;\n"),
    "group names": lambda: text(above="Where,Numbers,,Visit,,\n"),
    "sep line": lambda: text(";", above="sep=;\n"),
    "empty rows": lambda: text(end="\n\n,,,,,\n"),
    "trailing separators": lambda: text(end=",\n"),
    "total and note": lambda: text(below="Total,1,2,,,\n\nSource: the ward\n"),
    "columns reversed": lambda: text(rows=[dict(reversed(row.items())) for row in ROWS]),
    "index column": lambda: pd.DataFrame(ROWS).to_csv(),
    "R's row numbers": lambda: pd.DataFrame(ROWS, range(1, 81)).to_csv(sep="\t", index_label=False),
    "gzip": lambda: gzip.compress(text().encode()),
    "parquet": lambda: pd.DataFrame(ROWS).astype({"ward": "category", "seen": "datetime64[ns]"}).to_parquet(),
    "xlsx": workbook,
    "JSON Lines": lambda: "\n".join(
        json.dumps({k: v for k, v in row.items() if v is not None}, default=str) for row in ROWS
    ),
    "JSON": lambda: json.dumps(ROWS, default=str, indent=1),
}


def saved(contents, name="t.csv"):
    Path(name).write_bytes(contents if isinstance(contents, bytes) else contents.encode())
    return Path(name)


def load(contents, **settings):
    settings = {"dataset": str(saved(contents)), "target": "ill", "domain": "site", "test_domains": ["007"], **settings}
    return load_dataset(Config(**settings))


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_variant_gives_what_the_clean_file_gives(variant, monkeypatch):
    clean = load(text())
    monkeypatch.setattr(layout, "CELLS_AT_ONCE", 100)
    assert clean.fields["site"] == ["007", "D", "Köln", "NA"]
    assert [fitted.kind for fitted in clean.preprocessing] == ["number", "number", "date", "category"]
    assert load(VARIANTS[variant]()).fingerprint() == clean.fingerprint()


@pytest.mark.parametrize("location", ["sites", "sites/*", "--more"])
def test_one_file_for_each_domain_each_with_its_own_habits(location):
    Path("sites").mkdir()
    styles = {
        "007": {"separator": ";", "number": german},
        "D": {"name": str.title},
        "Köln": {"separator": "\t"},
        "NA": {},
    }
    for site, style in styles.items():
        rows = [{key: value for key, value in row.items() if key != "site"} for row in ROWS if row["site"] == site]
        saved(text(rows=rows, **style), f"sites/{site}.csv")
    first, *more = [f"sites/{site}.csv" for site in styles] if location == "--more" else [location]
    several = load_dataset(Config(dataset=first, more_files=more, target="ill", test_domains=["007"]))
    single = load(text(rows=sorted(ROWS, key=lambda row: row["site"])))
    assert several.fields["file"] == single.fields["site"]
    assert all(inputs_of(rows).equal(inputs_of(single.splits[split])) for split, rows in several.splits.items())


def column(values, contents=None, **settings):
    table = read_table(saved(contents or "n;v\n" + "".join(f"a;{value}\n" for value in values)), Config(**settings))
    return Column(table, "v")


def test_what_is_ambiguous_names_the_flag_that_settles_it():
    with pytest.raises(UserError, match=r"'1,234'.*--decimal"):
        column(["1,234", "12"]).numbers()
    assert column(["1,234", "12"], decimal=",").numbers().tolist() == [1.234, 12]
    assert column(["1,234", "12"], decimal=".").numbers().tolist() == [1234, 12]
    with pytest.raises(UserError, match="--date_order"):
        column(["01/02/2024"]).dates()
    assert column(["01/02/1970"], date_order="dmy").dates() == [31]
    assert column(["01/02/1970"], date_order="mdy").dates() == [1]


def test_the_rest_of_the_file_can_settle_it():
    assert column([], "v;w\n1.234;0,5\n").numbers() == [1234]
    assert column([], "v;w\n1.234;0.5\n").numbers() == [1.234]
    assert column([], "v,w\n1.234,a\n").numbers() == [1.234]
    assert column([], "v,w\n01/02/1970,12/31/1970\n").dates() == [1]


@pytest.mark.parametrize(
    ("values", "kind"), [(["1.5", "2.5", "3,5"], "numbers"), (["13/01/2024", "14/01/2024", "01/15/2024"], "dates")]
)
def test_a_column_that_changes_its_habit_is_refused(values, kind):
    with pytest.raises(UserError, match="line 4"):
        getattr(column(values), kind)()


def test_a_habit_holds_from_one_chunk_to_the_next(monkeypatch):
    monkeypatch.setattr(layout, "CELLS_AT_ONCE", 2)
    chunks = read_in_chunks(saved("n;v\na;0,5\na;1.000\n"), Config())
    assert [Column(chunk, "v").numbers().item() for chunk in chunks] == [0.5, 1000]


def test_percentages_and_more_spellings_of_missing():
    values = column(["20%", "-999", "5 %"], missing_values=["-999"]).numbers()
    np.testing.assert_array_equal(values, [0.2, np.nan, 0.05])


def test_a_file_with_no_header_and_stray_quotes():
    table = read_table(saved('"Hi, he said\t1\nplain\t0\n"so" it goes\t1\n'), Config(columns=["text", "label"]))
    assert Column(table, "text").cells.to_pylist() == ['"Hi, he said', "plain", '"so" it goes']


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"a,b\n1,2\n\n3\n4,5\n", "line 4: 1 values"),
        (b"a,b\n1,2\n3,4\n1,2,3\n", "line 4: 3 values"),
        (b"a,b\n1,2,3\n", "line 2: 3 values"),
        (b'a,b\n1,"2\n3,4\n', "line 2.*quotation"),
        (b"a,a\n1,2\n", "more than one column named a"),
        (b"a,b\n", "no rows"),
        (b"", "no rows"),
        (b"\x89PNG\r\n\x1a\n" + bytes(range(200)), "not a table"),
        (gzip.compress(b"a,b\n1,2\n" * 50, mtime=0)[:-12], "Cannot read"),
        (b"PAR1 and no more", "Cannot read"),
        (b"PK\x03\x04 and no more", "not a workbook"),
        (b'{"a": 1}\n{"a": \n', "line 2, is not JSON"),
        (b'{"a": 1}\n[2]\n', "line 2, is not an object"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files(contents, message):
    with pytest.raises(UserError, match=message):
        read_table(saved(contents), Config())


def test_typed_sources_refuse_two_columns_of_one_name():
    pq.write_table(pa.table([[1], [2]], names=["a", "a"]), "t.parquet")
    for path in (Path("t.parquet"), saved('{"a": 1, "a ": 2}', "t.jsonl")):
        with pytest.raises(UserError, match="more than one column named a"):
            read_table(path, Config())
    for names in (["a", "a"], ["a", "a "]):
        with pytest.raises(UserError, match="more than one column named a"):
            frame_table(pd.DataFrame([[1, 2]], columns=names))


def test_a_workbook_with_two_sheets_needs_one_named():
    with pd.ExcelWriter("t.xlsx") as book:
        for name in ("first", "second"):
            pd.DataFrame({"v": [name], "w": [1.234]}).to_excel(book, sheet_name=name, index=False)
    with pytest.raises(UserError, match=r"first, second\. Choose one with --sheet"):
        read_table(Path("t.xlsx"), Config())
    table = read_table(Path("t.xlsx"), Config(sheet="second"))
    assert (Column(table, "v").cells.to_pylist(), Column(table, "w").numbers()) == (["second"], [1.234])


CELL = st.text(st.characters(exclude_categories=["Cs", "Cc"], include_characters="\n\t"), min_size=1, max_size=6)
CELL = CELL.map(lambda cell: f"x{cell}x")


@given(
    st.lists(st.tuples(CELL, CELL, CELL), min_size=1, max_size=5),
    st.sampled_from(",;\t|"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_what_a_csv_writer_wrote_is_read_back(rows, separator, encoding):
    with tempfile.TemporaryDirectory() as folder:
        with Path(folder, "t.csv").open("w", newline="", encoding=encoding) as file:
            csv.writer(file, delimiter=separator).writerows([("a", "b", "c"), *rows])
        table = read_table(Path(folder, "t.csv"), Config())
    assert list(zip(*(Column(table, name).cells.to_pylist() for name in "abc"), strict=True)) == rows


@given(st.binary(max_size=30) | st.text('a1,"\n\r ;{}:[\t', max_size=30).map(str.encode))
def test_any_file_is_read_or_refused_with_a_message(contents):
    with tempfile.TemporaryDirectory() as folder:
        try:
            outcome = read_table(saved(contents, f"{folder}/t.csv"), Config())
        except UserError as error:
            outcome = str(error)
    assert "t.csv" in outcome if isinstance(outcome, str) else len(outcome) >= 1


def in_a_frame(values):
    return Column(frame_table(pd.DataFrame({"v": values})), "v")


@given(
    st.lists(st.integers(-(10**11), 10**11), min_size=1, max_size=6),
    st.sampled_from([",.", ".,", " ,", "'.", "\xa0,"]),
    st.sampled_from(["{}", "€ {}", "{} €"]),
)
def test_amounts_are_read_in_any_convention(cents, marks, dress):
    spelt = [dress.format(f"{amount / 100:,.2f}".translate(str.maketrans(",.", marks))) for amount in cents]
    assert in_a_frame(spelt).numbers().tolist() == [amount / 100 for amount in cents]


@given(st.lists(st.text("0123456789.,-+e%()$ ", max_size=8), min_size=1, max_size=4))
def test_any_text_is_a_number_a_gap_or_refused(texts):
    reading = in_a_frame(texts)
    try:
        outcome = reading.numbers()
    except UserError as error:
        outcome = str(error)
    assert "'v'" in outcome if isinstance(outcome, str) else (np.isnan(outcome) == reading.missing).all()


@given(
    st.lists(st.datetimes(datetime(1950, 1, 1), datetime(2049, 1, 1)), max_size=5),
    st.sampled_from(["%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d/%m/%y", "%m/%d/%Y", "%d %b %Y", "%A, %B %d, %Y"]),
    st.sampled_from([" %H:%M:%S", "T%H:%M:%S+02:00", " %I:%M:%S %p"]),
)
def test_dates_are_read_in_any_convention(moments, day, time):
    moments = [moment.replace(microsecond=0) for moment in [*moments, datetime(2001, 12, 31)]]
    expected = [(moment - datetime(1970, 1, 1)) / timedelta(1) for moment in moments]
    assert in_a_frame([moment.strftime(day + time) for moment in moments]).dates() == pytest.approx(expected, abs=1e-7)


def test_a_cell_that_is_marked_as_a_number_keeps_its_value_beside_decimal_commas():
    frame = pd.DataFrame({"v": [1.234, 2.125, 3.0], "w": ["1,5", "2,5", "3"]})
    frame.to_excel("t.xlsx", index=False)
    frame.to_json("t.jsonl", orient="records", lines=True)
    for name, decimal in [("t.xlsx", None), ("t.jsonl", None), ("t.jsonl", ",")]:
        reading = Column(read_table(Path(name), Config(decimal=decimal)), "v")
        assert (reading.numbers().tolist(), reading.cells[0].as_py()) == ([1.234, 2.125, 3], "1.234")


@pytest.mark.parametrize(("cell", "habit", "kind"), [("4.500", ",", "numbers"), ("01.12.2024", "mdy", "dates")])
def test_a_guess_never_overrules_how_the_training_file_was_read(cell, habit, kind):
    table = read_table(saved(f"v\tw\n{cell}\ta\n"), Config())
    with pytest.raises(UserError, match=r"--decimal|--date_order"):
        getattr(Column(table, "v", as_trained=habit), kind)()


def test_two_stray_quotes_do_not_swallow_the_rows_between_them():
    assert len(column([], 'v\tn\n"Great\t1\nplain\t2\na 12"\t3\nlast\t4\n').cells) == 4


def test_a_last_row_with_only_an_id_is_a_row():
    assert column([], "v,a,b\np1,1,2\np2,,\n").cells.to_pylist() == ["p1", "p2"]


def test_files_of_one_column():
    assert column([], "v\n1,5\n2,5\n").numbers().tolist() == [1.5, 2.5]
    assert len(column([], "v\nfine\nso; so\ngood\nbad; sad\npoor\nok\n").cells) == 6


def test_a_missing_marker_matches_with_decimals_too():
    assert column(["-999.0", "-999", "-999,00", "3"], missing_values=["-999"]).missing.tolist() == [True] * 3 + [False]


def test_intervals_keep_their_names():
    assert in_a_frame(pd.cut([1, 7], [0, 5, 9])).cells.to_pylist() == ["(0, 5]", "(5, 9]"]


@pytest.mark.parametrize("form", ["{}", "{:02}", "{:.3f}", "{:.2E}", "{},0"])
def test_numbered_splits_in_any_notation(form):
    splits = named_splits(column([form.format(number) for number in (2, 0, 1, 0)]))
    assert {name: rows.tolist() for name, rows in splits.items()} == {"train": [1, 3], "val": [2], "test": [0]}


def test_infinity_in_capitals_or_after_a_true_minus():
    assert column(["INFINITY", "\u2212\u221e", "\u22121"]).infinite.tolist() == [True, True, False]


@pytest.mark.parametrize(("cell", "doubted"), [("[0,5, -1,25]", True), ("[0,5,1,25]", False), ("[0.5, 1]", False)])
def test_what_may_be_decimal_commas_in_a_vector_is_pointed_out(cell, doubted, recwarn):
    assert kinds_of(Config(), column([cell] * 3).table, ["v"], {}, np.arange(3)) == {"v": "vector"}
    assert any("decimal marks" in str(warning.message) for warning in recwarn) == doubted


def test_gaps_in_a_later_file_leave_the_cells_beside_them_whole():
    table = Table.stacked([column(["1", "2"]).table, column(["3", "4", "5"]).table])
    table.put("v", ["10", "20", "30.5", "?", "50"])  # which gives each file a slice of one array
    table.put("w", ["[1]", "[2]", "[30.5]", "?", "[50]"])
    table.put("d", ["1970-01-02", "1970-01-03", "1970-01-04", "?", "1970-01-06"])
    np.testing.assert_array_equal(Column(table, "v").numbers(), [10, 20, 30.5, np.nan, 50])
    np.testing.assert_array_equal(Column(table, "w").vectors(1).ravel(), [1, 2, 30.5, np.nan, 50])
    np.testing.assert_array_equal(Column(table, "d").dates(), [1, 2, 3, np.nan, 5])


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16-le", "utf-32"])
def test_the_first_accent_may_come_late(encoding, monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", 256)
    cells = ["plain"] * 200 + ["São Paulo", "Århus", "1 °C"] * 30
    assert column([], "\n".join(["v", *cells]).encode(encoding)).cells.to_pylist() == cells


@pytest.mark.parametrize(("cell", "encoding"), [("Москва", "utf-16-le"), ("\x1b[31merror\x1b[0m", "ascii")])
def test_text_with_many_low_bytes_is_not_taken_for_binary(cell, encoding):
    assert column([], "\n".join(["v", *[cell] * 9]).encode(encoding)).cells.to_pylist() == [cell] * 9


def test_an_empty_target_in_the_settings_is_asked_for():
    with pytest.raises(UserError, match="Say which column to predict with --target"):
        load(text(), target="")
