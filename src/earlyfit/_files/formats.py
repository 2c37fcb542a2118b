"""Choose the reader by the file's suffix, and say in one way that a file could not be read."""

import re
import zlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from gzip import BadGzipFile
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
import polars as pl
from python_calamine import CalamineError

from earlyfit._files.arrays import read_h5ad, read_npy, read_npz, read_svmlight
from earlyfit._files.delimited import count_lines, open_file, read_delimited
from earlyfit._files.errors import MOST_CELLS, InputError, require_within
from earlyfit._files.sheets import read_parquet, read_workbook
from earlyfit._files.table import Reading, Table

Reader = Callable[[Path, Reading], Iterator[Table]]

_READERS: dict[str, tuple[str, Reader]] = {
    **dict.fromkeys([".xlsx", ".xlsm"], ("an Excel workbook", read_workbook)),
    **dict.fromkeys([".parquet", ".pq"], ("Parquet", read_parquet)),
    **dict.fromkeys([".svm", ".svmlight", ".libsvm"], ("svmlight", read_svmlight)),
    ".npy": ("a NumPy array", read_npy),
    ".npz": ("a NumPy archive", read_npz),
    ".h5ad": ("AnnData", read_h5ad),
}
_FOREIGN = {".xls", ".xlsb", ".ods", ".json", ".jsonl", ".zip", ".bz2", ".xz", ".pkl", ".feather"}
_SVMLIGHT = re.compile(rb"(#.*\n)*[-+]?[\d.]+(e[-+]?\d+)?([ \t]+(qid|\d+):[-+\d.eE]+)+\s")
_DAMAGE = (
    *(ValueError, LookupError, EOFError, OverflowError, OSError),
    *(BadGzipFile, BadZipFile, zlib.error, CalamineError),
    *(pl.exceptions.PolarsError, pl.exceptions.PanicException),
)


def read_batches(path: Path, reading: Reading) -> Iterator[Table]:
    """Yield a file's rows. Text with a sample to a line comes in batches, and may be any length."""
    if reading.features_in_rows:
        yield read_table(path, reading)
    else:
        yield from _read(path, reading, whole=False)


def read_table(path: Path, reading: Reading) -> Table:
    """Return a whole file."""
    batches = list(_read(path, reading, whole=True))
    table = replace(
        batches[-1],
        cells=pl.concat([batch.cells for batch in batches], rechunk=True),
        rows=np.concatenate([batch.rows for batch in batches]),
    )
    if reading.features_in_rows and table.matrix is None:
        return table.turned(reading.drop)
    return table


def require_text_name(path: Path) -> None:
    """Refuse to write CSV under a name that promises another format."""
    if (suffix := _suffix(path)) in {*_READERS, *_FOREIGN}:
        raise InputError(f"{path}: the output is CSV, not {suffix}. End its name in .csv.")


def _suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _starts_as_svmlight(path: Path) -> bool:
    """These files go by many suffixes, or none."""
    if not path.is_file():
        return False
    with open_file(path, "rb") as stream:
        return bool(_SVMLIGHT.match(stream.read(4096)))


def _read(path: Path, reading: Reading, *, whole: bool) -> Iterator[Table]:
    suffix = _suffix(path)
    if suffix in _FOREIGN:
        raise InputError(f"{path}: {suffix} files are not read. Use CSV, xlsx or Parquet.")
    kind, reader = _READERS.get(suffix, ("a table", read_delimited))
    try:
        if reader is read_delimited and _starts_as_svmlight(path):
            kind, reader = _READERS[".svm"]
        n_lines = count_lines(path) if whole and reader is read_delimited else 0
        n_rows = 0
        for table in reader(path, reading):
            if not len(table):
                raise InputError(f"{path}: has no rows of data.")
            n_rows += len(table)
            if whole:
                require_within(
                    path, max(n_lines - 1, n_rows) * len(table.names), MOST_CELLS, "cells"
                )
            yield table
    except InputError:
        raise
    except _DAMAGE as error:
        reason = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise InputError(f"{path}: cannot be read as {kind}: {reason.rstrip('.')}.") from error
