"""A small table with every kind of column, for pandas and for polars."""

from datetime import date, timedelta

import numpy as np
import pandas as pd
import polars as pl


def table(n_rows=120, seed=0):
    """Return columns as lists with None for missing, and a score that depends on them."""
    rng = np.random.default_rng(seed)
    age, job = rng.normal(40, 10, n_rows), rng.choice(["clerk", "cook", "None"], n_rows)
    member, day = rng.random(n_rows) < 0.5, rng.integers(0, 30, n_rows)
    score = (age - 40) / 8 + 2 * (job == "cook") - member + day / 30 + rng.normal(size=n_rows)

    def with_gaps(values):
        return [None if row % 7 == seed else value for row, value in enumerate(values)]

    columns = {
        "age": with_gaps(age.tolist()),
        "job": with_gaps(job.tolist()[::-1])[::-1],
        "member": member.tolist(),
        "joined": with_gaps([date(1970, 1, 1) + timedelta(int(each)) for each in day]),
        "visits": rng.poisson(3, n_rows).tolist(),
    }
    return columns, score


def as_pandas(columns):
    frame = pd.DataFrame(columns)
    return frame.assign(joined=pd.to_datetime(frame["joined"]))


FRAMES = {
    "pandas": as_pandas,
    "pandas objects": lambda columns: pd.DataFrame(columns, dtype=object),
    "pandas nullable": lambda columns: as_pandas(columns).convert_dtypes(),
    "pandas categorical": lambda columns: as_pandas(columns).astype({"job": "category"}),
    "polars": pl.DataFrame,
    "polars categorical": lambda columns: pl.DataFrame(columns).cast({"job": pl.Categorical}),
}
