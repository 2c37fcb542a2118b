"""The ``earlyfit`` command. Numerical libraries load inside the commands that need them."""

from typing import Annotated

import typer

app = typer.Typer(add_completion=False, no_args_is_help=True)


@app.callback()
def main() -> None:
    """A tuned, calibrated linear model from one run of gradient descent."""


@app.command()
def demo(
    seed: Annotated[int, typer.Option(min=0, help="Picks the training rows.")] = 0,
) -> None:
    """Compare early stopping with descent run far past it, and with LogisticRegressionCV."""
    from earlyfit._demo import run_demo

    run_demo(seed)
