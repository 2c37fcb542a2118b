"""What a model remembers of its training file, and the reading of later files by it."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from earlyfit._files.arrays import require_finite, spread
from earlyfit._files.errors import InputError, listed, quoted, suggestion
from earlyfit._files.kinds import frame_of, measurements
from earlyfit._files.table import Reading, Table, folded, tidy_name
from earlyfit._typing import Matrix

_KEY = "recipe"
_MOST_LANDMARKS = 50


@dataclass(frozen=True)
class Recipe:
    """It is kept in ``model.metadata_``.

    Attributes
    ----------
    numeric, categorical
        The features by name. A matrix without names has neither.
    matrix_width
        The number of features, if the model takes a matrix and not a frame.
    columns
        The training table's names, in order, for files that have no header.
    options
        The fields of ``Reading`` that later files are read with, unless told otherwise.
    delimiter, decimal
        As found in training. The mark settles a doubt only in a file with the same delimiter.
    baseline
        The classes' shares or the target's mean: the prediction that uses no feature.
    """

    numeric: list[str] = field(default_factory=list)
    categorical: list[str] = field(default_factory=list)
    matrix_width: int | None = None
    columns: list[str] = field(default_factory=list)
    has_header: bool = True
    target: str | None = None
    id: str | None = None
    weight: str | None = None
    options: dict[str, Any] = field(default_factory=dict)
    delimiter: str | None = None
    decimal: str | None = None
    baseline: list[float] | None = None

    @classmethod
    def of(cls, model: Any) -> Self:
        """Return a model's recipe. For one fitted in Python, it follows from the columns."""
        if stored := getattr(model, "metadata_", {}).get(_KEY):
            return cls(**stored)
        if (encoding := model._encoding) is None:
            return cls(matrix_width=model.n_features_in_)
        names, is_number = np.array(encoding.columns, object), encoding.kinds == "number"
        return cls(names[is_number].tolist(), names[~is_number].tolist())

    def store(self, model: Any) -> None:
        """Put the recipe where ``save`` keeps it."""
        model.metadata_ = {_KEY: dict(vars(self))}

    def reading(self, given: Reading) -> Reading:
        """Return the remembered options, overruled by those that were given."""
        options = self.options | {k: v for k, v in asdict(given).items() if v not in (None, (), [])}
        options["missing"] = [*self.options.get("missing", ()), *given.missing]
        reading = Reading(**options)
        names = [*self.numeric[:_MOST_LANDMARKS], *self.categorical[:_MOST_LANDMARKS]]
        if reading.features_in_rows:
            return replace(reading, header=reading.header is not False)
        if not self.has_header:
            return replace(reading, header=bool(reading.header))
        if not names:
            return reading
        return replace(reading, header=reading.header is not False, landmarks=names)

    def conform(self, table: Table) -> Table:
        """Return the table with the training table's names, where it lacks its own."""
        if self.matrix_width is not None:
            return table
        table = spread(table)
        if table.has_header and self.has_header:
            return table
        features = {*self.numeric, *self.categorical}
        layouts = (
            self.columns,
            [name for name in self.columns if name != self.target],
            [name for name in self.columns if name in features],
        )
        for names in layouts:
            if len(names) == len(table.names):
                return replace(table, names=names, has_header=True)
        widths = " or ".join(f"{n:,}" for n in dict.fromkeys(map(len, layouts)))
        raise InputError(
            f"{table.source}: has {len(table.names):,} columns, which can only be matched by "
            + (
                f"position, and the model needs {widths}."
                if self.columns
                else "name. Add a header."
            )
        )

    def usual_decimal(self, table: Table) -> str | None:
        """Return the training file's decimal mark, if this file is of the same make."""
        return self.decimal if table.delimiter == self.delimiter else None

    def features(self, table: Table, reading: Reading) -> Any:
        """Return a conformed table's features, as the model takes them."""
        if self.matrix_width is not None:
            matrix = self._matrix(table, reading, self.matrix_width)
            require_finite(table, matrix, self.numeric)
            return matrix
        names = _matching(table.source, table.names, [*self.numeric, *self.categorical])
        numeric, text = names[: len(self.numeric)], names[len(self.numeric) :]
        values = measurements(table.select(numeric), reading, self.usual_decimal(table))
        return frame_of(
            values, self.numeric, replace(table.select(text), names=self.categorical), reading
        )

    def _matrix(self, table: Table, reading: Reading, width: int) -> Matrix:
        matrix = table.matrix
        if matrix is None:
            names = [name for name in table.names if name not in (self.target, self.id)]
            if self.numeric and table.has_header:
                names = _matching(table.source, table.names, self.numeric)
            matrix = measurements(table.select(names), reading, self.usual_decimal(table))
        elif self.numeric and table.matrix_names and table.matrix_names != self.numeric:
            places = {name: place for place, name in enumerate(table.matrix_names)}
            matrix = matrix[:, [places[n] for n in _matching(table.source, places, self.numeric)]]
        elif table.units[1] == "index":
            # An svmlight file is only as wide as its largest index. Unseen indices have no effect.
            matrix = sp.csr_array(matrix, copy=True)
            matrix.resize(len(table), width)
        if matrix.shape[1] != width:
            raise InputError(
                f"{table.source}: has {matrix.shape[1]:,} features, and the model needs {width:,}."
            )
        return matrix


def _matching(source: str, offered: Iterable[str], needed: list[str]) -> list[str]:
    """Return the file's name for each of the model's, which may differ in case and spacing."""
    offered = dict.fromkeys(offered)
    if all(name in offered for name in needed):
        return needed
    taken = set(needed)
    spare = [name for name in offered if name not in taken]
    by_folded = {folded(name): name for name in spare}
    found = [
        name if name in offered else by_folded.pop(folded(tidy_name(name)), "") for name in needed
    ]
    if lacking := [name for name, match in zip(needed, found, strict=True) if not match]:
        advice = suggestion(lacking[0], by_folded.values())
        if advice.endswith("?"):
            advice = f"For {quoted(lacking[0])}: {advice} If so, rename it."
        elif len(lacking) == len(needed):
            advice += " If it has no header, pass --no-header."
        else:
            advice = "Add what is lacking; cells may be blank."
        raise InputError(f"{source}: lacks {listed(lacking)}, which the model needs. {advice}")
    return found
