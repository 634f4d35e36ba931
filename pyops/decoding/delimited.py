"""CSV, with any separator, as people and spreadsheets save it."""

import codecs
import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

import pyarrow as pa
import pyarrow.csv

from fastpath.errors import InputError, UsageError
from fastpath.schema import Field
from fastpath.splitter import Records, Splitter
from pyops.decoding.base import (
    BLANK,
    NOT_UTF8,
    Decoder,
    Format,
    Misfits,
    Sample,
    Transcoder,
    as_array,
    joined,
    misfit,
    not_utf8,
    without,
)  # fmt: skip
from pyops.decoding.spellings import (
    TEXT,
    Habits,
    convert_texts,
    declared_spelling,
    has_negative_integer,
    infer_spellings,
)
from pyops.feeds import Item, Reading

SEPARATORS = ",;\t|"
MOST_TITLE_ROWS = 30
HEAD_BYTES = 1 << 18  # In which a header is looked for.
_NUMERIC = re.compile(r"[-+]?\d[-\d.,:/TZ ]*")


class Header(NamedTuple):
    separator: str
    names: list[str]
    lines: int  # Through the header's last.
    spaced: bool = False  # A space follows each separator.

    def splitter(self, most: int) -> Splitter:
        return Splitter("csv", most, len(self.names), self.separator, self.spaced)


def _rows(head: bytes, separator: str, most: int) -> list[Header]:
    """The first rows that are not empty, each as if it were the header."""
    text = head[:HEAD_BYTES].decode(errors="replace")
    reader = csv.reader(io.StringIO(text, "\n"), delimiter=separator, skipinitialspace=True)
    lines = text.split("\n", 10 * most)
    rows: list[Header] = []
    with suppress(csv.Error):
        for row in islice((row for row in reader if any(map(str.strip, row))), most):
            line = lines[min(reader.line_num, len(lines)) - 1]
            spaced = separator != " " and line.count(separator) == line.count(f"{separator} ") > 0
            rows.append(Header(separator, [cell.strip() for cell in row], reader.line_num, spaced))
    return rows


def _filled(row: Header) -> int:
    return sum(map(bool, row.names))


def _is_one_column(rows: list[Header], width: int, agreeing: int) -> bool:
    """Rather than a title above a table, though `agreeing` of the rows have `width` fields."""
    if len(rows[0].names) > 1:
        return False
    table = rows[next(place for place, row in enumerate(rows) if len(row.names) == width) :]
    if agreeing < 2 or 2 * agreeing <= len(table) or len(rows) - len(table) >= MOST_TITLE_ROWS:
        return True
    names, values = (any(map(_NUMERIC.fullmatch, row.names)) for row in table[:2])
    like_a_name = rows[0].names[0].isidentifier() and rows[1].lines == rows[0].lines + 1
    return like_a_name and rows[0].separator != "," and (names or not values)


def _sniff(head: bytes, separators: str) -> list[Header]:
    """The rows from the table's first on, by the separator that gives most of them the same width."""

    def table(separator: str) -> tuple[tuple[float, bool, int], list[Header]]:
        rows = _rows(head, separator, 200)
        widths = Counter(len(row.names) for row in rows if len(row.names) > 1)
        width, agreeing = max(widths.items(), key=lambda item: item[::-1], default=(1, 0))
        if width == 1 or _is_one_column(rows, width, agreeing):
            return (0, False, 1), rows
        for place, row in enumerate(rows[:MOST_TITLE_ROWS]):
            below = rows[place + 1 : place + 2]
            is_note = len(row.names) < width and any(not any(map(_NUMERIC.fullmatch, b.names)) for b in below)
            named = _filled(row) + (not row.names[0])  # A data frame's index has no name.
            if named > 1 and 2 * named > width and not (is_note and named < _filled(below[0])):
                return (agreeing / len(rows), len(row.names) == width, width), rows[place:]
        return (agreeing / max(len(rows), 1) / 2, False, width), rows

    return max(map(table, separators), key=lambda found: found[0])[1]


def _unique(names: Sequence[str]) -> list[str]:
    """A name that is empty or repeated gets its place added, until it is unlike all the others."""
    unique: dict[str, None] = {}
    given = set(names)
    for place, name in enumerate(names, 1):
        if not name or name in unique:
            name = f"{name or 'column'}_{place}"
            while name in given or name in unique:
                name += f"_{place}"
        unique[name] = None
    return list(unique)


def _key(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.casefold())


def _read(records: pa.Array, header: Header, types: dict[str, pa.DataType], quoted: bool) -> dict[str, pa.Array]:
    data = joined(records)
    if data[:3] == codecs.BOM_UTF8:  # pyarrow drops one at the start, wherever in the file that is.
        data = codecs.BOM_UTF8 + data.to_pybytes()
    table = pa.csv.read_csv(
        pa.BufferReader(data),
        pa.csv.ReadOptions(column_names=header.names, use_threads=False, block_size=len(data) + 1),
        pa.csv.ParseOptions(delimiter=header.separator, quote_char=quoted and '"', newlines_in_values=quoted),
        pa.csv.ConvertOptions(
            column_types=types, include_columns=list(types), check_utf8=False, null_values=[""],
            strings_can_be_null=True, quoted_strings_can_be_null=False,
        ),
    )  # fmt: skip
    return {
        name: table[name].chunk(0) if table[name].num_chunks == 1 else table[name].combine_chunks() for name in types
    }


class Csv(Format):
    def find_fields(self, samples: Sequence[Sample]) -> list[Field]:
        options, habits = self.options, Habits(self.options.decimal, self.options.day_first)
        self.separator = options.separator or ","
        self.names: list[str] = [] if samples else list(options.schema)
        texts: dict[str, list[pa.Array]] = {}
        for sample in samples:
            for name, values in self._sampled(sample).items():
                texts.setdefault(name, []).append(values)
        for name in options.schema if options.header is not False or not samples else ():
            if name not in self.names:
                raise UsageError(f"schema has {name!r}, but {samples[0].path} has only {', '.join(self.names)}")
        if not self.names:
            raise UsageError("there are no rows to tell the columns from: give schema=")
        merged = {name: pa.concat_arrays(values) for name, values in texts.items()}
        self.spellings = infer_spellings(merged, options.schema, habits, self.separator)
        for name in self.names:
            if name not in self.spellings:
                self.spellings[name] = (
                    declared_spelling(options.schema[name], habits) if name in options.schema else TEXT
                )
        self.is_sampled = bool(samples)
        return [Field(name, self.spellings[name].type) for name in self.names]

    def _sampled(self, sample: Sample) -> dict[str, pa.Array]:
        head = bytes(Transcoder(self.options.encoding).convert(sample.data, sample.whole))
        if not (rows := _sniff(head, self.options.separator or SEPARATORS)):
            return {}
        header = rows[0]
        if self.options.header is False:
            names = [*self.options.schema, *[""] * len(header.names)][: len(header.names)]
            header = header._replace(names=names, lines=0, spaced=False)
        elif any("\ufffd" in name for name in header.names):
            raise UsageError(f"{sample.path}, line {header.lines}: {NOT_UTF8}")
        elif self.options.header is None and all(map(_NUMERIC.fullmatch, filter(None, header.names))):
            raise UsageError(f"{sample.path} begins with numbers rather than names: give header=False or header=True")
        while (
            not header.names[-1]
            and header.lines
            and not any(row.names[len(header.names) - 1 :][:1] > [""] for row in rows)
        ):
            header.names.pop()
        self.separator, header = header.separator, self.named(header)
        self.names += [name for name in header.names if name not in self.names]
        splitter = header.splitter(self.options.max_record)
        records = as_array(splitter.split(_after(head, header.lines), sample.whole))
        records = without(records, misfits) if (misfits := not_utf8(records)) else records
        return _read(records, header, dict.fromkeys(header.names, pa.string()), True) if len(records) else {}

    def named(self, header: Header) -> Header:
        """With the names that other files, or the schema, spell a little differently."""
        names = _unique(header.names)
        its, ours = set(names), set(self.names)
        known = {_key(name): name for name in (*self.names, *self.options.schema) if name not in its}
        return header._replace(names=[name if name in ours else known.pop(_key(name), name) for name in names])

    def find_header(self, head: bytes) -> Header | None:
        """The first row in which most names are known."""
        found, ours = [], set(self.names)
        for separator in self.options.separator or dict.fromkeys(self.separator + SEPARATORS):
            for row in _rows(head, separator, MOST_TITLE_ROWS):
                known = sum(name in ours for name in self.named(row).names)
                is_wide = _filled(row) + (not row.names[0]) >= min(2, len(self.names))
                if is_wide and 2 * known > min(_filled(row), len(self.names)):
                    found.append(((row.lines, -known), row))
                    break
                if len(row.names) == known == 1 and not any(other in row.names[0] for other in SEPARATORS):
                    found.append(((MOST_TITLE_ROWS + row.lines, -known), row))
        return min(found, key=lambda each: each[0])[1] if found else None

    def decoder(self, path: str, reading: Reading) -> Decoder:
        return CsvDecoder(self, path, reading)


def _after(data: bytes, lines: int) -> bytes:
    return b"".join(data.split(b"\n", lines)[lines:])


class CsvDecoder(Decoder):
    """Every column that is not text is converted, wanted or not, so that the same rows are bad either way."""

    format: Csv

    def __init__(self, format: Csv, path: str, reading: Reading) -> None:
        super().__init__(format, path, reading)
        self._header: Header | None = None
        self._head = b""
        self._careful = False
        if format.options.header is False:
            self._begin(Header(format.separator, format.names, 0))

    def _begin(self, header: Header) -> None:
        spellings = self.format.spellings
        while not header.names[-1] and self.format.named(header).names[-1] not in spellings:
            header.names.pop()
        self._header = header = self.format.named(header)
        self.splitter = header.splitter(self.format.options.max_record)
        self.splitter.number = header.lines
        self.reading.counts[BLANK] += max(header.lines - 1, 0)
        self._spellings = {
            name: spellings[name]
            for name in header.names
            if name in spellings and (name in self.wanted or spellings[name] is not TEXT)
        }
        if self.format.is_sampled and (extra := [name for name in header.names if name not in spellings]):
            self.reading.note(f"{self.path} has columns that the first files lack, which are not read: {extra}")

    @property
    def is_settled(self) -> bool:
        return self._header is not None and super().is_settled

    def split(self, data: bytes | memoryview, final: bool) -> Iterator[Item]:
        if not self._header:
            data = self._head = self._head + data
            whole_lines = data if final else data[: data.rfind(b"\n") + 1]
            if header := self.format.find_header(whole_lines):
                self._begin(header)
                data = _after(data, header.lines)
            elif not (final or len(data) > HEAD_BYTES or data.count(b"\n") > 10 * MOST_TITLE_ROWS):
                return
            elif data.strip():
                raise InputError(f"there is no header that names {', '.join(self.format.names)}")
            self._head = b""
        yield from super().split(data, final)

    def decode(self, found: Records) -> Iterator[Item]:
        self._quoted = found.has_quotes  # pyarrow is faster if it need not look for them.
        self._data = found.data
        return super().decode(found)

    def parse(self, records: pa.Array) -> tuple[dict[str, pa.Array], Misfits]:
        assert self._header
        if not self._spellings:
            return {}, {}
        direct = {} if self._careful else {name: each.direct for name, each in self._spellings.items() if each.direct}
        try:
            types = {name: direct.get(name, pa.string()) for name in self._spellings}
            columns = _read(records, self._header, types, self._quoted)
            again = any(map(has_negative_integer, columns.values())) and (b"0x" in self._data or b"0X" in self._data)
        except pa.ArrowInvalid as error:
            if self._careful:
                raise InputError(str(error)) from None
            again = True
        if again:
            self._careful = True
            return self.parse(records)
        misfits: Misfits = {}
        for name, spelling in reversed(self._spellings.items()):
            if name not in direct:
                texts = columns[name]
                columns[name], places = convert_texts(spelling, texts)
                misfits.update((place, misfit(name, texts[place].as_py(), spelling.type)) for place in places)
        return columns, misfits
