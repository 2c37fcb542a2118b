"""From a file and the user's choice of columns to what ``fit`` takes."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from earlyfit._files import targets
from earlyfit._files.arrays import require_finite, spread
from earlyfit._files.errors import InputError, listed, quoted
from earlyfit._files.formats import read_table
from earlyfit._files.kinds import Kind, alike_categories, frame_of, infer_kinds
from earlyfit._files.labelled import Labelled, expecting, with_targets
from earlyfit._files.recipe import Recipe
from earlyfit._files.table import POSITION, SAMPLE, Reading, Table
from earlyfit._typing import Array

_REMEMBERED = ("encoding", "features_in_rows", "missing", "drop")
_ROWS_GLANCED_AT = 10


@dataclass(frozen=True)
class Roles:
    """The user's choices. Each column is a name, or a position from 1."""

    target: str | None = None
    labels: Path | None = None
    task: str | None = None
    id: str | None = None
    group: str | None = None
    weight: str | None = None
    drop: Sequence[str] = ()
    categorical: Sequence[str] = ()
    numeric: Sequence[str] = ()


@dataclass(frozen=True)
class Training:
    """The arguments of ``fit``, how to read later files, and what to tell the user.

    ``columns`` lists the names by how they were taken: by ``Kind``, or by role.
    """

    X: Any
    y: Array
    weights: Array | None
    groups: Array | None
    task: str
    recipe: Recipe
    source: str
    columns: dict[str, list[str]]
    notes: list[str]


def read_training(path: Path, reading: Reading, roles: Roles) -> Training:
    """Read a file for fitting."""
    reading = replace(reading, drop=roles.drop if reading.features_in_rows else ())
    table = _read(path, reading, roles)
    id_name = roles.id and table.find(roles.id, "--id")
    if id_name is None and SAMPLE in (table.reserved if table.matrix is None else table.names):
        id_name = SAMPLE
    rows = with_targets(
        table, reading, labels=roles.labels, target=roles.target, id_name=id_name, task=roles.task
    )
    weight = rows.locate(roles.weight, "--weight") if roles.weight else None
    group = rows.locate(roles.group, "--group") if roles.group else None
    used = _columns_in_use(rows, roles, weight, group)
    if table.matrix is None:
        X, recipe, columns = _from_columns(rows.data, used, reading, roles)
    else:
        X, recipe, columns = _from_matrix(rows.data, used)

    if rows.task == targets.CLASSIFICATION:
        y, doubts = targets.labels(rows.outcomes, rows.target)
    else:
        y, doubts = targets.quantities(rows.outcomes, rows.target, reading, recipe.decimal), []
    identifiers = columns.get(Kind.IDENTIFIER, [])
    doubts += alike_categories(rows.data.select(recipe.categorical), reading)
    doubts += [] if group else _repeating(rows.data, identifiers)
    recipe = replace(
        recipe,
        target=rows.target,
        id=rows.id or next(iter(identifiers), None),
        weight=weight and weight[1],
        options={name: value for name, value in asdict(reading).items() if name in _REMEMBERED},
    )
    return Training(
        X,
        y,
        targets.weights(*weight, reading, recipe.decimal) if weight else None,
        targets.groups(*group, reading) if group else None,
        rows.task,
        recipe,
        table.source,
        {role: names for role, names in (columns | used).items() if names},
        rows.notes + doubts,
    )


def _read(path: Path, reading: Reading, roles: Roles) -> Table:
    here = [roles.id] if roles.labels else [roles.target]
    table = read_table(path, expecting(reading, here))
    if table.matrix is None:
        return table
    named = [*here, roles.id, roles.group, roles.weight]
    is_split = roles.categorical or any(POSITION.fullmatch(name or "") for name in named)
    has_gaps = not sp.issparse(table.matrix) and (reading.missing or np.isnan(table.matrix).any())
    return replace(spread(table), reserved=table.names) if is_split or has_gaps else table


def _repeating(data: Table, identifiers: list[str]) -> list[str]:
    names = [name for name in identifiers if data.column(name).is_duplicated().any()]
    return [
        f"{quoted(name)} repeats. If its rows are related, pass it to --group."
        for name in names[:1]
    ]


def _columns_in_use(
    rows: Labelled,
    roles: Roles,
    weight: tuple[Table, str] | None,
    group: tuple[Table, str] | None,
) -> dict[str, list[str]]:
    """Return the columns of the data that are not features, by their role."""
    data = rows.data
    if roles.labels is None:
        target: str | None = rows.target
    else:
        # A copy of the target in the data would be learnt from.
        target = rows.target if rows.outcomes.has_header and rows.target in data.positions else None
    used = {
        "id": [rows.id] if rows.id else [],
        "group": [group[1]] if group and group[0] is data else [],
        "weight": [weight[1]] if weight and weight[0] is data else [],
        "dropped": _dropped(data, roles.drop),
    }
    for role, names in used.items():
        if target in names:
            raise InputError(f"{data.source}: {quoted(rows.target)} is both the target and {role}.")
    taken = {target, *(name for names in used.values() for name in names)}
    beside = data.reserved if data.matrix is None else data.names
    used["not used"] = [name for name in beside if name not in taken]
    if data.matrix is None:
        taken |= {*beside, *_find_all(data, roles.numeric, "--numeric")}
        taken |= {*_find_all(data, roles.categorical, "--categorical")}
        used["target copy"] = [name for name in _copies_of_target(rows) if name not in taken]
    return {"target": [target] if target else [], **used}


def _copies_of_target(rows: Labelled) -> list[str]:
    """Return the columns that have the target's cell in every row, whatever their names."""
    data, target = rows.data, rows.outcomes.column(rows.target)
    width = len(data.names)
    places = np.arange(width)
    # A few rows rule out nearly every column of a wide table.
    for n_rows in (min(len(data), _ROWS_GLANCED_AT), len(data)):
        cells = data.cells.gather((places[:, None] + np.arange(n_rows) * width).ravel())
        same = cells.str.normalize("NFC") == target.gather(np.tile(np.arange(n_rows), len(places)))
        places = places[same.to_numpy().reshape(-1, n_rows).all(axis=1)]
    return [data.names[place] for place in places]


def _dropped(table: Table, wanted: Sequence[str]) -> list[str]:
    if table.left_out:
        wanted = [name for name in wanted if name not in table.left_out]
        wanted = [name for name in table.parts(wanted) if name not in table.left_out]
    if table.matrix is not None:
        names = [*table.names, *(table.matrix_names or ())]
        if not table.matrix_names and any(table.lookup(name) is None for name in wanted):
            raise InputError(f"{table.source}: its features have no names for --drop to match.")
        table = replace(table, names=names)
    return _find_all(table, wanted, "--drop")


def _find_all(table: Table, wanted: Sequence[str], option: str) -> list[str]:
    return [table.find(part, option) for part in table.parts(wanted)]


def _from_columns(
    data: Table, used: dict[str, list[str]], reading: Reading, roles: Roles
) -> tuple[Any, Recipe, dict[str, list[str]]]:
    taken = {name for names in used.values() for name in names}
    table = data.select([name for name in data.names if name not in taken])
    numeric = [n for n in _find_all(data, roles.numeric, "--numeric") if n not in taken]
    categorical = _find_all(data, roles.categorical, "--categorical")
    kinds, numbers = infer_kinds(
        table, reading, [n for n in categorical if n not in taken], numeric
    )
    names = np.array(table.names, object)
    columns = {str(kind): names[kinds == kind].tolist() for kind in Kind}
    measured = np.isin(kinds, [Kind.NUMBER, Kind.TRUTH])
    recipe = Recipe(
        names[measured].tolist(),
        columns[Kind.CATEGORY],
        columns=data.names,
        has_header=data.has_header,
        delimiter=data.delimiter,
        decimal=numbers.decimal,
    )
    if not recipe.numeric and not recipe.categorical:
        why = "; ".join(
            f"{kind}: {listed(some)}" for kind, some in (columns | used).items() if some
        )
        raise InputError(
            f"{data.source}: no column is left to learn from ({why}). To learn from one anyway, "
            "name it in --numeric or --categorical."
        )
    text = table.select(recipe.categorical)
    return frame_of(numbers.values[:, measured], recipe.numeric, text, reading), recipe, columns


def _from_matrix(
    data: Table, used: dict[str, list[str]]
) -> tuple[Any, Recipe, dict[str, list[str]]]:
    matrix: Any = data.matrix
    names, dropped = data.matrix_names or [], set(used["dropped"])
    if dropped.intersection(names):
        matrix = matrix[:, [place for place, name in enumerate(names) if name not in dropped]]
        names = [name for name in names if name not in dropped]
    require_finite(data, matrix, names)
    return matrix, Recipe(names, matrix_width=matrix.shape[1]), {}
