"""Reading stretches of regular rows in Arrow gives just what reading every record with `csv` gives."""

import gzip
import sys
import tempfile
import warnings
from pathlib import Path

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shiftzoo.config import Config
from shiftzoo.core.errors import UserError
from shiftzoo.data.io import delimited, layout
from shiftzoo.data.io.cells import tidy
from shiftzoo.data.io.files import read_table

CELLS = ["1", "2.5", "x", "", " y ", "é", "\ufeffz", "NA", "\xa0w\x1c", "a\0b", "a\\", "summer", "\u2028v"]
QUOTED = ['"q"', '"a,b"', '""', '"a ""b"""', '" c "']
ODD_CELLS = ['"a\nb"', '"a\r\n1,2,3\n"', ' "a,b"', '"a" ', '"a"b', 'a"b', '"', "Total", "\uff53um.", "GRAND  total:"]
ODD_LINES = ["", " ", ",,", "\xa0,,", '"","",""', "1,2", "1,2,3,", "1,2,3,4", "a,b,c", ",Total,1", "Note: x", "\0"]


def outcome(path, config, *, in_arrow, n_cells=24, n_sampled=4):
    """The rows and warnings, or else the refusal; and the number of rows that Arrow read."""
    stretches, stretch = [], delimited.Dialect.arrow_table
    with pytest.MonkeyPatch.context() as patched, warnings.catch_warnings(record=True, action="always") as said:
        patched.setattr(layout, "CELLS_AT_ONCE", n_cells)
        patched.setattr(layout, "_SAMPLE_RECORDS", n_sampled)
        patched.setattr(delimited, "CHARACTERS_AT_ONCE", 4 * n_cells)
        patched.setattr(delimited, "_SAMPLE_LINES", n_sampled + 6)
        patched.setattr(
            delimited.Dialect, "arrow_table", lambda *given: stretches.append(stretch(*given)) or stretches[-1]
        )
        if not in_arrow:
            patched.setattr(delimited.Dialect, "arrow_table", lambda *_: None)
            patched.setattr(delimited.Dialect, "is_regular", lambda _, text: '"' not in text)
        try:
            piece = read_table(path, config).parts[0][0]
            cells = {name: column.to_pylist() for name, column in piece.cells.items()}
            events = [piece.lines.tolist(), cells, *(str(warning.message) for warning in said)]
        except UserError as error:
            events = [str(error)]
    return events, sum(len(found) for found in stretches if found)


def awkward_file(random):
    """The bytes of a table with a few odd cells and lines, and the settings to read it with."""
    usual, width = CELLS + QUOTED * random.randint(0, 1), random.choice([1, 3, 3, 3, 3])
    rows = [random.choices(usual, k=width) for _ in range(random.randint(1, 70))]
    for _ in range(random.choice([0, 0, 1, 2])):
        random.choice(rows)[random.randrange(width)] = random.choice(ODD_CELLS)
    trailing = random.choice(["", "", "", ","])
    lines = [",".join(row) + trailing for row in ["abc"[:width], *rows]]
    for _ in range(random.choice([0, 0, 1, 3])):
        lines.insert(random.randint(1, len(lines)), random.choice(ODD_LINES))
    above, below = ["", "", "Title\n\n", "sep=,\n"], ["", "\n", "\n\n", "\nTotal,1,2\n", "\nSum,1,2\nFrom: us"]
    text = random.choice(above) + "\n".join(lines) + random.choice(below)
    separator, encoding = random.choice(",,;\t| "), random.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"])
    data = text.replace(",", separator).replace("\n", random.choice(["\n", "\r\n", "\r"])).encode(encoding, "replace")
    options = random.choice([{}, {}, {"separator": separator}, {"header_line": 3}, {"columns": list("uvw")}])
    return gzip.compress(data) if random.random() < 0.2 else data, options | {"encoding": encoding}


@settings(max_examples=150)
@given(st.randoms(use_true_random=True), st.sampled_from([12, 18, 24, 45]), st.sampled_from([4, 7, 20]))
def test_both_ways_agree_on_awkward_files(random, n_cells, n_sampled):
    data, options = awkward_file(random)
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "t.csv")).write_bytes(data)
        fast, slow = (
            outcome(path, Config(**options), in_arrow=it, n_cells=n_cells, n_sampled=n_sampled) for it in (True, False)
        )
    assert fast[0] == slow[0]


@pytest.mark.parametrize("row", ["1,x,2\n", '1,"x, ""y""",\r\n', ",é ,2\n"])
def test_arrow_reads_most_of_an_ordinary_file(row):
    Path("t.csv").write_bytes(f"a,b,c\n{row * 1000}".encode())
    fast, slow = (outcome(Path("t.csv"), Config(), in_arrow=it, n_cells=300) for it in (True, False))
    assert (fast[0], fast[1] > 800, slow[1]) == (slow[0], True, 0)


@pytest.mark.parametrize(
    ("fault", "message"), [(b"1,\xff,2\n", "line 1002, is not in the encoding"), (b'1,"x"y,2\n', "line 1002: ")]
)
def test_a_fault_far_down_is_refused_with_its_line(fault, message):
    rows = b'1,"some more words",2\n' * 1000
    Path("t.csv").write_bytes(b"a,b,c\n" + rows + fault + rows)
    events, _ = outcome(Path("t.csv"), Config(encoding="utf-8"), in_arrow=True, n_cells=750)
    assert message in events[-1]


def test_arrow_and_python_trim_the_same_characters():
    characters = [chr(code) for code in range(sys.maxunicode // 16) if not 0xD800 <= code < 0xE000]
    assert tidy(pa.array(characters)).to_pylist() == list(map(str.strip, characters))
