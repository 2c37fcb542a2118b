"""Let ``python -m earlyfit`` stand for the ``earlyfit`` command."""

from earlyfit._cli import app

if __name__ == "__main__":
    app(prog_name="earlyfit")
