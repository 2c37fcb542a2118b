"""Small tables, and the command line run on them."""

import csv
import io
import json

import numpy as np
from typer.testing import CliRunner

from earlyfit._cli import app

NAMES = ["customer", "age", "income", "ratio", "city", "member", "outcome"]


def customers(n=48, seed=0):
    """Return a header and rows of text, with a gap in a numeric and in a text column."""
    rng = np.random.default_rng(seed)
    rows = []
    for number in rng.permutation(n):
        age, income, ratio = rng.integers(18, 80), rng.uniform(900, 9e4), rng.normal()
        city, member = rng.choice(["Zürich", "New York", "Oslo"]), rng.choice(["true", "false"])
        score = 2 * ratio + income / 3e4 + (city == "Oslo") + (member == "true") - 2.3
        cells = f"C{number:03}", age, f"{income:.2f}", f"{ratio:.3f}", city, member
        rows.append([*map(str, cells), "kept" if score > 0 else "lost"])
    rows[3][3] = rows[5][4] = ""
    return [list(NAMES), *rows]


def as_text(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | dialect).writerows(rows)
    return text.getvalue()


def changed(rows, name, change):
    """Return a copy in which ``change`` has rewritten the filled cells of one column."""
    at = rows[0].index(name)
    return [rows[0], *([*r[:at], r[at] and change(r[at]), *r[at + 1 :]] for r in rows[1:])]


def write(content, name="data.csv"):
    """Write rows, text or bytes in the working directory."""
    content = as_text(content) if isinstance(content, list) else content
    with open(name, "wb") as file:
        file.write(content.encode() if isinstance(content, str) else content)
    return name


def run(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


def refusal(*arguments):
    """Return the one line with which the command fails."""
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 1, result.output
    (line,) = result.stderr.splitlines()
    return line


def fit(*arguments):
    """Fit to ``model.ef``, and return the summary."""
    return json.loads(run("fit", *arguments, "-o", "model.ef", "--json").stdout)


def predict(*arguments):
    return list(csv.reader(io.StringIO(run("predict", "model.ef", *arguments).stdout)))
