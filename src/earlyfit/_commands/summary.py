"""What a fit or an evaluation found, for the terminal, the report and JSON alike."""

import json
import textwrap
from dataclasses import asdict, dataclass, field
from typing import Any

import typer

from earlyfit._commands.scores import MEASURES, Scores
from earlyfit._commands.terminal import printable
from earlyfit._files.errors import listed, quoted

OPTIMISM = "These same held-out rows chose the stop, so the scores are slightly optimistic."
_LEFT_OUT = ("identifiers", "dates", "empty", "target copy")
_WIDTH = 100


@dataclass
class Summary:
    """Its fields are the keys of ``--json``.

    Attributes
    ----------
    classes
        The number of rows of each. Empty for a regression.
    columns
        The names, by how they were taken.
    scored_rows
        The rows behind ``scores``. In a fit, those that a fold held out.
    stop
        ``time``, ``temperature``, ``gradients`` and why the path ``ended``. Empty in an evaluation.
    """

    data: str
    rows: int
    target: str
    task: str
    classes: dict[str, int]
    scored_rows: int
    scores: Scores
    features: int
    notes: list[str]
    columns: dict[str, list[str]] = field(default_factory=dict)
    stop: dict[str, Any] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)

    def facts(self) -> list[tuple[str, str]]:
        """Return what was read and done, as pairs of a heading and a sentence."""
        target = f"{quoted(self.target)}, a quantity (regression)"
        if self.classes:
            counts = [f"{quoted(label)} ({n:,})" for label, n in list(self.classes.items())[:6]]
            more = ", ..." if len(self.classes) > len(counts) else ""
            target = (
                f"{quoted(self.target)}, {len(self.classes)} classes: {', '.join(counts)}{more}"
            )
        features = f"{self.features:,} feature{'s' * (self.features > 1)}"
        facts = [
            (
                "Data",
                f"{self.data}: {self.rows:,} rows, {features}",
            ),
            ("Target", target),
        ]
        for kind, names in self.columns.items():
            if kind != "target":
                aside = " (not learnt from)" if kind in _LEFT_OUT else ""
                count = f"{len(names):,}: " if len(names) > 1 else ""
                facts.append((kind.capitalize(), f"{count}{listed(names, 4)}{aside}"))
        if self.stop:
            facts.append(("Stop", self._stop_in_words()))
        return [(heading, printable(text)) for heading, text in facts]

    def score_rows(self) -> list[tuple[str, str, str]]:
        """Return each score's key, and the model's and the baseline's values as text."""
        return [
            (name, _figure(pair["model"]), _figure(pair["baseline"]))
            for name, pair in self.scores.items()
        ]

    def baseline_in_words(self) -> str:
        """Say what the model is compared with."""
        what = "each class's share of the rows" if self.classes else "the target's mean"
        return f"The baseline uses no feature: it always predicts {what}."

    def show(self, *, as_json: bool) -> None:
        """Print to standard output."""
        if as_json:
            typer.echo(json.dumps(asdict(self), indent=2))
            return
        lines = [_paragraph(*fact) for fact in self.facts()]
        lines += [_paragraph("Note", printable(note)) for note in self.notes]
        if self.scores:
            heading = f"{self.scored_rows:,} {'held-out rows' if self.stop else 'rows'}"
            lines += ["", f"{heading:<26}{'model':>12}{'baseline':>12}"]
            lines += [f"{MEASURES[k].title:<26}{a:>12}{b:>12}" for k, a, b in self.score_rows()]
            lines += ["", self.baseline_in_words(), *([OPTIMISM] if self.stop else [])]
        lines += [f"Wrote the {what} to {printable(path)}" for what, path in self.files.items()]
        typer.echo("\n".join(lines))

    def _stop_in_words(self) -> str:
        stop = self.stop
        if not stop["time"]:
            return "at the start: the features did not help, so the model is the baseline"
        why = ", where held-out loss was least" if self.scores else ""
        temperature = f"; temperature {stop['temperature']:.2f}" if self.classes else ""
        return f"at training time {stop['time']:.3g}{why}{temperature}"


def _paragraph(heading: str, text: str) -> str:
    first = f"{heading:<13}"
    return textwrap.fill(
        text,
        _WIDTH,
        initial_indent=first,
        subsequent_indent=" " * len(first),
        break_on_hyphens=False,
        break_long_words=False,
    )


def _figure(value: float | None) -> str:
    if value is None:
        return "n/a"
    return (
        f"{value:,.0f}"
        if 1e3 <= abs(value) < 1e8
        else f"{value:#.4g}"
        if abs(value) > 1e-12
        else "0"
    )
