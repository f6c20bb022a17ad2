"""The records of a text file whose values are separated by commas, semicolons, tabs or bars.

`csv` parses them. A long stretch in which each line is one row goes to Arrow, which is about three times as fast.
`csv`'s `Sniffer` is not used, since it takes decimal commas and commas in prose for the separator.
"""

import codecs
import csv
import gzip
import io
import itertools
import re
import zlib
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NamedTuple, cast

import chardet
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from shiftzoo.core.errors import UserError, warn
from shiftzoo.core.threads import one_ahead
from shiftzoo.data.io.cells import tidy

Record = tuple[int, list[str]]
"""A line's number and its cells."""

SEPARATORS = ",;\t|"
_NAMED = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "space": " "}
_ENCODINGS = "ascii utf-8 utf-8-sig utf-16 utf-16-le utf-16-be utf-32 cp1252".split()
"""Those that are told without `--encoding`. A few accents in a table cannot tell one code page from another."""
_NOT_WESTERN = re.compile(rb"[\xc2-\xc5][\x80-\xbf]|\xe2[\x80-\xbf]{2}|[\x80-\xff]{4}")
"""Bytes that Windows-1252 would garble: letters in UTF-8, or a word of another script."""
_BLOCK_BYTES = 1 << 22
_SAMPLE_LINES = 300
CHARACTERS_AT_ONCE = 1_000_000
_LONGEST_CELL = 1 << 26


def open_bytes(path: Path) -> IO[bytes]:
    """Open a file to read its bytes, unzipped if it is in gzip."""
    with path.open("rb") as file:
        zipped = file.read(2) == b"\x1f\x8b"
    return cast(IO[bytes], gzip.open(path)) if zipped else path.open("rb")


def encoding_of(path: Path, given: str | None) -> str:
    """The codec for a text file: the `given` one, or else the one of `_ENCODINGS` that chardet finds."""
    if given is not None:
        try:
            "".encode(given)  # unlike `codecs.lookup`, this also refuses codecs that are not for text
        except LookupError:
            raise UserError(f"--encoding {given} is not an encoding. Try utf-8, cp1252 or shift_jis.") from None
        return "utf-8-sig" if codecs.lookup(given).name == "utf-8" else given
    with open_bytes(path) as file:  # the first accent may come late, in a file too large for memory
        blocks = iter(lambda: file.read(_BLOCK_BYTES), b"")
        sample = next((block for block in blocks if not block.isascii() or b"\0" in block), b"")
        guess = chardet.detect(sample, max_bytes=_BLOCK_BYTES, include_encodings=_ENCODINGS, compat_names=False)
        found = guess["encoding"]
        if found is None:
            raise UserError(f"{path} is not a table. Use CSV, TSV, Parquet, xlsx or JSON Lines, or pass --encoding.")
        if found == "cp1252" and any(map(_NOT_WESTERN.search, itertools.chain([sample], blocks))):
            raise _undecodable(path, "utf-8")
    if found == "cp1252":
        warn(f"{path} is not UTF-8, so it is read as Windows-1252. If letters look wrong, pass --encoding.")
    return "utf-8" if found == "ascii" else found


def _undecodable(path: Path, encoding: str) -> UserError:
    with io.TextIOWrapper(open_bytes(path), encoding, errors="replace", newline="") as file:
        line = next((number for number, text in enumerate(file, start=1) if "\ufffd" in text), 1)
    return UserError(
        f"{path}, line {line}, is not in the encoding {encoding}. Mend that line; or, if the whole file has another "
        "encoding, name that, as in --encoding cp1251."
    )


@contextmanager
def _opened(path: Path, encoding: str) -> Iterator[IO[str]]:
    try:
        with io.TextIOWrapper(open_bytes(path), encoding, newline="") as file:
            yield file
    except UnicodeError:
        raise _undecodable(path, encoding) from None


def lines_of(path: Path, encoding: str) -> Iterator[str]:
    """The file's lines, with their line ends and without NUL characters."""
    with _opened(path, encoding) as file:
        for line in file:
            yield line.replace("\0", "")


DAMAGE = (OSError, EOFError, zlib.error)
"""What reading a missing, forbidden or cut-off file raises."""


class Stretch(NamedTuple):
    """Many records, one on each of the `lines`, as Arrow columns of trimmed text."""

    lines: range
    columns: list[Any]


@dataclass(frozen=True)
class Dialect:
    """How a file separates and quotes its cells. Unless `quoted`, a quotation mark is ordinary text."""

    separator: str
    quoted: bool = True
    spaces_after_quotes: bool = False

    def records(self, lines: Iterable[str], path: Path, strict: bool = True, start: int = 1) -> Iterator[Record]:
        """Parse `lines`, numbered from `start`. With `strict`, a stray quotation mark is an error that names `path`."""
        if self.spaces_after_quotes:
            loose = re.compile(rf'" +(?={re.escape(self.separator)}|\r?$)')
            lines = (loose.sub('"', line) for line in lines)
        csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
        quoting: Any = csv.QUOTE_MINIMAL if self.quoted else csv.QUOTE_NONE
        reader = csv.reader(lines, delimiter=self.separator, quoting=quoting, skipinitialspace=True, strict=strict)
        line = start
        try:
            for cells in reader:
                yield line, cells
                line = start + reader.line_num
        except csv.Error as error:
            raise UserError(
                f"{path}, line {line}: {error}. Look there for a stray or unclosed quotation mark."
            ) from None

    def is_regular(self, text: str) -> bool:
        """Whether all quotation marks in these lines enclose whole cells, none of which spans lines."""
        if not self.quoted or '"' not in text:
            return True
        separator = f"\\x{{{ord(self.separator):x}}}"
        cell = rf'(?:[^"{separator}\r\n]*|"(?:[^"\r\n]|"")*")'
        return bool(pc.match_substring_regex(text, rf"^{cell}(?:[{separator}\r\n]{cell})*$").as_py())

    def arrow_table(self, text: str) -> Any:
        """The lines in `text` as a table of text, or None unless each is a regular row of the same width."""
        if self.spaces_after_quotes or self.separator not in SEPARATORS or "\0" in text or not self.is_regular(text):
            return None
        if re.search(r"\r(?!\n)", text):
            return None
        _, first = next(self.records([text[: text.find("\n") + 1]], Path()))
        names, contents = list(map(str, range(len(first)))), f"\n{text}".encode()  # or Arrow would drop a leading BOM
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(contents),
                pyarrow.csv.ReadOptions(column_names=names, block_size=len(contents)),
                pyarrow.csv.ParseOptions(delimiter=self.separator, quote_char='"' if self.quoted else False),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
            )
        except pa.ArrowInvalid:
            return None
        return table if names and len(table) == text.count("\n") else None


def _records(path: Path, encoding: str, dialect: Dialect) -> Iterator[Record | Stretch]:
    with closing(one_ahead(_blocks(path, encoding, dialect))) as blocks:
        start = 1
        for text, table in blocks:
            if table is not None:
                lines = range(start, start + len(table))
                yield Stretch(lines, [tidy(column.combine_chunks()) for column in table.columns])
                start = lines.stop
                continue
            waiting, numbers = deque(io.StringIO(text, newline="")), itertools.count(start)
            for record in dialect.records(_lines_from(waiting, blocks, numbers), path, start=start):
                yield record
                if not waiting:
                    break
            start = next(numbers)


def _blocks(path: Path, encoding: str, dialect: Dialect) -> Iterator[tuple[str, Any]]:
    """Whole lines of the file, each time with their `arrow_table`. The first, which hold the header, get none."""
    with _opened(path, encoding) as file:
        yield "".join(itertools.islice(file, _SAMPLE_LINES)), None
        while text := file.read(CHARACTERS_AT_ONCE) + file.readline():
            yield text, dialect.arrow_table(text)


def _lines_from(waiting: deque[str], blocks: Iterator[tuple[str, Any]], counter: Iterator[int]) -> Iterator[str]:
    """The `waiting` lines, and those of further `blocks` if a quoted cell goes on there. `counter` counts them."""
    while waiting:
        next(counter)
        yield waiting.popleft().replace("\0", "")
        if not waiting:
            text, _ = next(blocks, ("", None))
            waiting.extend(io.StringIO(text, newline=""))


def delimited_records(
    path: Path, encoding: str | None, separator: str | None
) -> tuple[Iterator[Record | Stretch], str]:
    """A text file's records, and its separator. An `encoding` or `separator` of None is inferred."""
    encoding = encoding_of(path, encoding)
    sample = list(itertools.islice(lines_of(path, encoding), _SAMPLE_LINES))
    announced = re.fullmatch(r'"?sep=(.)"?\s*', sample[0], re.IGNORECASE) if sample else None
    given = _NAMED.get(str(separator).casefold(), separator)
    separator = given or (announced[1] if announced else _likeliest(sample, path))
    if len(separator) != 1 or separator in '"\r\n':
        raise UserError(f"--separator takes one character, or the word tab, but got '{separator}'.")
    records = _records(path, encoding, _dialect(path, encoding, separator))
    if announced:
        next(records)
    return records, separator


def _likeliest(sample: list[str], path: Path) -> str:
    """The separator that cuts the most lines into equally many pieces."""

    def score(separator: str, quoted: bool = True) -> tuple[int, bool, int]:
        records = Dialect(separator, quoted).records(sample, path, strict=False)
        widths = Counter(len(cells) for _, cells in records if len(cells) > 1)
        width, n_lines = max(widths.items(), key=lambda item: item[::-1], default=(0, 0))
        # In a tie the commas are the likelier to be decimal marks or prose.
        return n_lines, separator != "," and n_lines > 0, width

    scores = {separator: score(separator) for separator in SEPARATORS}
    lines = [line for line in sample if line.strip()]
    if all(line.count("\t") == sample[0].count("\t") for line in lines):
        scores["\t"] = max(scores["\t"], score("\t", quoted=False))
    best = max(scores, key=scores.__getitem__)
    table = list(itertools.dropwhile(lambda line: best not in line, lines))
    if len(table) == len(lines) - 1 and all(re.fullmatch(r"[-+]?\d+(,\d+)?", line.strip()) for line in table):
        return ";"  # one column of numbers with decimal commas
    n_regular = scores[best][0]
    return best if n_regular * 2 >= len(lines) or n_regular == len(table) > 1 else ","


def _dialect(path: Path, encoding: str, separator: str) -> Dialect:
    """The first way of reading quotation marks under which the whole file makes sense."""
    plain, bare = Dialect(separator), Dialect(separator, quoted=False)
    with _opened(path, encoding) as file:
        if all(map(plain.is_regular, iter(lambda: file.read(CHARACTERS_AT_ONCE) + file.readline(), ""))):
            return plain
    for dialect in (plain, Dialect(separator, spaces_after_quotes=True)):
        try:
            n_records = sum(any(map(str.strip, cells)) for _, cells in dialect.records(lines_of(path, encoding), path))
        except UserError:
            continue
        lines = (line for line in lines_of(path, encoding) if line.replace(separator, "").replace('"', "").strip())
        widths = Counter(line.count(separator) for line in lines)
        if len(widths) == 1 and 0 not in widths and widths.total() > n_records:
            warn(f"Every line of {path} is a whole row, so its quotation marks are read as part of the text.")
            return bare
        return dialect
    return bare if separator == "\t" else plain
