"""``earlyfit predict`` and ``earlyfit evaluate``: a saved model on a later file."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import IO, Any

import numpy as np
import polars as pl
import typer
from sklearn.base import is_classifier

from earlyfit._atomic import replacing
from earlyfit._commands.scores import baseline_of, compare
from earlyfit._commands.summary import Summary
from earlyfit._commands.terminal import printable, progress, require_separate
from earlyfit._files import targets
from earlyfit._files.delimited import open_file
from earlyfit._files.errors import InputError, listed, quoted
from earlyfit._files.formats import read_batches, read_table, require_text_name
from earlyfit._files.labelled import with_targets
from earlyfit._files.recipe import Recipe
from earlyfit._files.table import Reading, Table, loosely
from earlyfit._model_file import load

_FORMULA = r"^\s*[=+\-@＝＋－＠]|^[\t\r]"
_PLAIN_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"


def run_predict(
    model_path: Path, data: Path, given: Reading, *, output: Path | None, id_name: str | None
) -> None:
    """Write a line of CSV for each row, a batch at a time."""
    require_separate([model_path, data], [output])
    if output:
        require_text_name(output)
    model = load(model_path)
    recipe = Recipe.of(model)
    reading, unseen, n_rows = recipe.reading(given), _Unseen(model), 0
    to_terminal = output is None and sys.stdout.isatty()
    with _destination(output) as stream, progress("Reading", wanted=not to_terminal) as say:
        for batch in read_batches(data, reading):
            table = recipe.conform(batch)
            X = unseen.respell(recipe.features(table, reading))
            lines = _lines([_ids(table, recipe, id_name, n_rows), *_predictions(model, X)])
            stream.write(lines.slice(1 if n_rows else 0).write_csv(include_header=False).encode())
            n_rows += len(table)
            say(f"Predicted {n_rows:,} rows")
    for note in [*table.notes, *unseen.notes()]:
        typer.echo(f"Note: {printable(note)}", err=True)


def run_evaluate(
    model_path: Path, data: Path, given: Reading, *, target: str | None, labels: Path | None
) -> Summary:
    """Score a model on the rows of a file that have a target."""
    model = load(model_path)
    recipe = Recipe.of(model)
    reading, classes = recipe.reading(given), _classes(model)
    if not (hasattr(model, "predict_proba") if classes else np.size(model.intercept_) == 1):
        raise InputError(f"{model_path}: scoring needs probabilities, or a single quantity.")
    with progress(f"Reading {data}"):
        table = recipe.conform(read_table(data, reading))
        rows = with_targets(
            table,
            reading,
            labels=labels,
            target=target,
            usual_target=recipe.target,
            id_name=recipe.id and table.lookup(recipe.id),
            task=targets.CLASSIFICATION if classes else targets.REGRESSION,
        )
        X = replace(recipe, target=rows.target).features(rows.data, reading)
    unseen, decimal = _Unseen(model), recipe.usual_decimal(table)
    X = unseen.respell(X)
    weights, notes = None, rows.notes + unseen.notes()
    if recipe.weight and (rows.data.lookup(recipe.weight) or rows.outcomes.lookup(recipe.weight)):
        weights = targets.weights(*rows.locate(recipe.weight, "weights"), reading, decimal)
        notes.append(f"Rows are weighted by {quoted(recipe.weight)}.")
    if classes:
        y = targets.class_numbers(rows.outcomes, rows.target, classes)
        predicted = model.predict_proba(X)
        counts = dict(zip(classes, np.bincount(y, minlength=len(classes)).tolist(), strict=True))
    else:
        y = targets.quantities(rows.outcomes, rows.target, reading, decimal)
        predicted, counts = model.predict(X).reshape(-1, 1), {}
    baseline = recipe.baseline or baseline_of(y, weights, len(classes) or None)
    scores = compare(y, predicted, baseline, weights)
    return Summary(
        table.source,
        len(y),
        rows.target,
        rows.task,
        counts,
        len(y),
        scores,
        model.n_features_in_,
        notes,
    )


class _Unseen:
    """Matches categories that another program respelled, and counts those that are new."""

    def __init__(self, model: Any) -> None:
        self._levels: dict[str, set[str]] = {}
        self._counts: dict[str, int] = {}
        self._examples: dict[str, list[str]] = {}
        self._respelled: dict[str, tuple[str, str]] = {}
        if (encoding := model._encoding) is not None:
            names = np.array(encoding.columns)[encoding.kinds == "category"].tolist()
            self._levels = {
                n: set(c.levels) for n, c in zip(names, encoding.categories, strict=True)
            }

    def respell(self, X: Any) -> Any:
        """Return the features with each category as training spelled it."""
        for name, levels in self._levels.items():
            cells = X[name].to_list()
            new = {cell for cell in set(cells) if cell is not None and cell not in levels}
            if new and (known := _known_spellings(sorted(new), list(levels))):
                X = X.with_columns(X[name].cast(pl.String).replace(known).cast(pl.Categorical))
                self._respelled.setdefault(name, min(known.items()))
                new -= known.keys()
            if new:
                self._counts[name] = self._counts.get(name, 0) + sum(map(new.__contains__, cells))
                self._examples.setdefault(name, sorted(new)[:3])
        return X

    def notes(self) -> list[str]:
        return [
            f"In {quoted(name)}, other spellings are taken as training's, such as {quoted(given)} "
            f"as {quoted(known)}."
            for name, (given, known) in self._respelled.items()
        ] + [
            f"In {quoted(name)}, {count:,} row(s) have a category that training did not, such as "
            f"{listed(self._examples[name])}. It has no effect on the prediction."
            for name, count in self._counts.items()
        ]


def _known_spellings(new: list[str], levels: list[str]) -> dict[str, str]:
    """Return the level for each new value that is a spelling of just one, as 7.0 is of 007."""
    given, known = (
        loosely(pl.Series(values, dtype=pl.String)).str.replace(r"^0+(\d+)$", "${1}")
        for values in (new, levels)
    )
    single = known.is_unique()
    by_key = dict(zip(known.filter(single), compress(levels, single), strict=True))
    return {value: by_key[key] for value, key in zip(new, given, strict=True) if key in by_key}


@contextmanager
def _destination(output: Path | None) -> Iterator[IO[bytes]]:
    if output is None:
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
    else:
        with replacing(output) as temporary, open_file(temporary, "wb") as stream:
            yield stream


def _classes(model: Any) -> list[str]:
    return list(map(str, model.classes_)) if is_classifier(model) else []


def _ids(table: Table, recipe: Recipe, wanted: str | None, n_before: int) -> pl.Series:
    name = table.find(wanted, "--id") if wanted else recipe.id and table.lookup(recipe.id)
    if name:
        return table.column(name).alias(name)
    return pl.Series("row", np.arange(len(table)) + n_before + 1)


def _predictions(model: Any, X: Any) -> list[pl.Series]:
    if hasattr(model, "predict_proba"):
        proba, classes = model.predict_proba(X), _classes(model)
        each = [pl.Series(f"p_{label}", p) for label, p in zip(classes, proba.T, strict=True)]
        return [pl.Series("prediction", classes).gather(proba.argmax(axis=1)), *each]
    predicted = model.predict(X)
    if is_classifier(model):
        return [pl.Series("prediction", predicted.astype(str))]
    columns = predicted.reshape(len(predicted), -1).T
    if len(columns) == 1:
        return [pl.Series("prediction", columns[0])]
    return [pl.Series(f"prediction_{number}", each) for number, each in enumerate(columns, 1)]


def _lines(columns: list[pl.Series]) -> pl.DataFrame:
    """Return the columns as text under their names, with nothing that a spreadsheet would run."""
    named = [pl.concat([pl.Series([each.name]), each.cast(pl.String)]) for each in columns]
    cell = pl.all()
    is_formula = cell.str.contains(_FORMULA) & ~cell.str.contains(_PLAIN_NUMBER)
    frame = pl.DataFrame({str(place): each for place, each in enumerate(named)})
    return frame.select(pl.when(~is_formula).then(cell).otherwise("'" + cell))
