"""The ``earlyfit lab`` command. Numerical libraries load only once an experiment runs."""

from importlib import import_module
from pathlib import Path
from typing import Annotated, NamedTuple

import typer
from rich.console import Console
from rich.table import Table


class Experiment(NamedTuple):
    """What an experiment shows, and its default sizes. Its module bears its name."""

    summary: str
    samples: int
    features: int


EXPERIMENTS = {
    "early-stopping": Experiment("Early stopping against the limit of descent", 1000, 2000),
    "sample-size": Experiment("Excess risk of four classifiers as n grows", 400, 800),
    "descent-and-ridge": Experiment("Descent against the ridge path", 100, 200),
    "margin-rates": Experiment("Margins of three methods beside their bounds", 50, 100),
    "double-descent": Experiment("Minimum norm and double descent", 40, 160),
    "random-labels": Experiment("Fitting random labels", 200, 400),
    "relu-network": Experiment("A ReLU network's margin and balance", 40, 5),
    "lazy-to-rich": Experiment("From least l2 norm to least l1 norm", 40, 100),
}


def lab(
    name: Annotated[str | None, typer.Argument(help="Leave it out to list them.")] = None,
    seed: Annotated[int, typer.Option(min=0, help="Picks the data.")] = 0,
    samples: Annotated[
        int | None, typer.Option(min=20, help="Training rows, or the most in a sweep.")
    ] = None,
    features: Annotated[
        int | None, typer.Option(min=2, help="Columns, or the most in a sweep.")
    ] = None,
    output: Annotated[
        Path, typer.Option(file_okay=False, help="The folder for NAME.png and NAME.json.")
    ] = Path("lab"),
) -> None:
    """List the theory's experiments, or run one and write its figure and its numbers."""
    if name is None:
        table = Table("experiment", "shows", "samples", "features", box=None)
        for key, experiment in EXPERIMENTS.items():
            table.add_row(key, *map(str, experiment))
        Console().print(table)
        return
    if name not in EXPERIMENTS:
        raise typer.BadParameter(f"Choose from {', '.join(EXPERIMENTS)}.", param_hint="NAME")
    default = EXPERIMENTS[name]
    settings = {
        "seed": seed,
        "samples": samples or default.samples,
        "features": features or default.features,
    }
    try:
        run = import_module(f"earlyfit._lab.{name.replace('-', '_')}").run
        output.mkdir(parents=True, exist_ok=True)
        typer.echo(run(*settings.values()).save(output / name, settings))
    except ModuleNotFoundError as error:
        if error.name != "torch":
            raise
        _fail(
            "This experiment needs PyTorch. Install the extra earlyfit[torch]: in a clone, "
            'run pip install ".[torch]".'
        )
    except (OSError, ValueError) as error:
        _fail(str(error))


def _fail(message: str) -> None:
    typer.echo(f"Error: {message}", err=True)
    raise typer.Exit(1)
