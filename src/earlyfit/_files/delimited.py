"""CSV and its relatives, plain or gzipped."""

import csv
import gzip
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import IO, Any

from earlyfit._files.errors import (
    MOST_LINE_CHARACTERS,
    MOST_TEXT_BYTES,
    InputError,
    require_within,
)
from earlyfit._files.layout import Row, tables
from earlyfit._files.table import Reading, Table

_DELIMITERS = "\t;,|"  # in a tie the earlier wins, since commas also stand inside numbers
_SAMPLE_LINES = 60
_SAMPLE_CHARACTERS = 500_000


def open_file(path: Path, mode: str, **options: Any) -> IO[Any]:
    """Open a file, through gzip if its name says so."""
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    return opener(path, mode, **options)


def count_lines(path: Path) -> int:
    """Return about how many lines a file has, refusing one that is too large without parsing it."""
    if not path.is_file():
        return 0  # a pipe can be read only once
    require_within(path, path.stat().st_size, MOST_TEXT_BYTES, "bytes of text")
    n_lines = 0
    with open_file(path, "rb") as stream:
        while block := stream.read(2**22):
            require_within(path, stream.tell(), MOST_TEXT_BYTES, "bytes of text")
            n_lines += block.count(b"\n")
    return n_lines


def read_delimited(path: Path, reading: Reading) -> Iterator[Table]:
    """Yield the file's rows in batches, in one pass."""
    try:
        with open_file(path, "rt", encoding=reading.encoding or "utf-8-sig") as stream:
            lines = _lines(path, stream)
            sample = _sample(lines)
            delimiter = reading.delimiter or _likeliest_delimiter(sample)
            rows = _rows(path, chain(sample, lines), delimiter)
            for table in tables(str(path), rows, reading, "line"):
                yield replace(table, delimiter=delimiter)
    except UnicodeError as error:
        reason = getattr(error, "reason", error)
        raise InputError(
            f"{path}: is not {reading.encoding or 'UTF-8'} text ({reason}). Save it as CSV UTF-8, "
            "or name its encoding: --encoding cp1252 for Excel's plain CSV in western Europe and "
            "America, --encoding utf-16 for its Unicode Text."
        ) from error


def _lines(path: Path, stream: IO[str]) -> Iterator[str]:
    while line := stream.readline(MOST_LINE_CHARACTERS + 1):
        require_within(path, len(line), MOST_LINE_CHARACTERS, "characters in a line")
        if "\0" in line:
            raise UnicodeError("it has NUL bytes")
        yield line


def _sample(lines: Iterator[str]) -> list[str]:
    sample, n_filled, size = [], 0, 0
    for line in lines:
        sample.append(line)
        n_filled += not line.isspace()
        size += len(line)
        if n_filled == _SAMPLE_LINES or (size > _SAMPLE_CHARACTERS and n_filled > 3):
            break
    return sample


def _likeliest_delimiter(sample: list[str]) -> str:
    """Return the delimiter that splits the most lines into the same number of cells."""
    # Cells in quotes may hold anything, line ends too.
    lines = "_".join("".join(sample).split('"')[::2]).split("\n")
    lines = [line for line in lines if line.strip()]

    def agreement(delimiter: str) -> int:
        counts = Counter(line.count(delimiter) for line in lines)
        return max((n_lines for count, n_lines in counts.items() if count), default=0)

    best = max(_DELIMITERS, key=agreement)
    if agreement(best):
        # Commas that the first line lacks, in a file that has one column, are decimal marks.
        decimals = best == "," and all(
            line.replace(",", "", 1).strip("-\t ").isdigit() for line in lines[1:]
        )
        return ";" if decimals and "," not in lines[0] else best
    widths = {len(line.split()) for line in lines[1:]}
    return " " if len(widths) == 1 and min(widths) > 2 else ","


def _rows(path: Path, lines: Iterable[str], delimiter: str) -> Iterator[Row]:
    finished = False

    def watched() -> Iterator[str]:
        nonlocal finished
        yield from lines
        finished = True

    # Not strict, which would refuse padding after a closing quote.
    reader = csv.reader(watched(), delimiter=delimiter, skipinitialspace=True)
    number = 1
    try:
        for cells in reader:
            if finished:
                raise InputError(f"{path}, line {number}: a quote opens here and never closes.")
            yield number, cells
            number = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{path}, line {number}: {error}. Look for a quote that never closes, or give the "
            "right --delimiter."
        ) from error
