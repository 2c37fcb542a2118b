"""Pair a file's rows with their targets, for fitting and for scoring."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from earlyfit._files import targets
from earlyfit._files.errors import InputError, listed
from earlyfit._files.formats import read_table
from earlyfit._files.table import POSITION, Reading, Table

_MOST_LABEL_COLUMNS = 20


@dataclass(frozen=True)
class Labelled:
    """The rows that have a target. ``outcomes`` is the label file, row for row, or ``data``."""

    data: Table
    outcomes: Table
    target: str
    task: str
    id: str | None
    notes: list[str]

    def locate(self, wanted: str, purpose: str) -> tuple[Table, str]:
        """Return the table that has a column, looking in the data first, and its name there."""
        elsewhere = self.data.lookup(wanted) is None and self.outcomes.lookup(wanted) is not None
        table = self.outcomes if elsewhere else self.data
        return table, table.find(wanted, purpose)


def expecting(reading: Reading, columns: Sequence[str | None]) -> Reading:
    """Return options for a file that has ``columns``. A name among them means it has a header."""
    if reading.features_in_rows:
        return replace(reading, header=reading.header is not False)
    names = [name for name in columns if name and not POSITION.fullmatch(name)]
    return (
        replace(reading, header=True, landmarks=names)
        if names and reading.header is not False
        else reading
    )


def _only_target(labels: Table, data: Table) -> str | None:
    """Return the target of a label file that has nothing else but ids."""
    names = [
        name for name in labels.names[:_MOST_LABEL_COLUMNS] if (labels.column(name) != "").any()
    ]
    if (
        len(names) == 2
        and labels.has_header
        and data.lookup(names[1])
        and not data.lookup(names[0])
    ):
        return names[0]
    return names[-1] if len(names) in (1, 2) else None


def with_targets(
    data: Table,
    reading: Reading,
    *,
    labels: Path | None,
    target: str | None,
    id_name: str | None,
    task: str | None,
    usual_target: str | None = None,
) -> Labelled:
    """Find the target in ``data`` or in the file ``labels``, and leave out rows that have none."""
    outcomes, notes = data, list(data.notes)
    if labels is not None:
        plain = Reading(reading.encoding, landmarks=[usual_target] if usual_target else ())
        outcomes = read_table(labels, expecting(plain, [target]))
        target = target or outcomes.lookup(usual_target or "") or _only_target(outcomes, data)
    target = target or outcomes.lookup(usual_target or "") or outcomes.target or usual_target
    if target is None:
        offer = f"It has {listed(outcomes.names)}." if outcomes.names else "Or pass --labels FILE."
        raise InputError(f"{outcomes.source}: say which column to predict with --target. {offer}")
    target = outcomes.find(target, "--target")

    n_rows = len(data)
    if labels is not None:
        rows, outcomes, key = targets.join(data, outcomes, id_name, target)
        if key is not None and len(rows) < n_rows:
            unmatched = np.delete(data.column(key).to_numpy(), rows)
            notes.append(f"No label was found for {listed(unmatched, 3)}.")
        data, id_name = data.take(rows), id_name or key
        notes.append(f"Labels from {labels} were matched by {'id' if key else 'row order'}.")
    task = task or targets.infer_task(outcomes, target, reading)
    rows = np.flatnonzero(targets.has_target(outcomes, target, task, reading))
    if len(rows) < n_rows:
        notes.append(f"Left out {n_rows - len(rows):,} row(s) that have no target.")
    kept = data.take(rows)
    return Labelled(
        kept, kept if labels is None else outcomes.take(rows), target, task, id_name, notes
    )
