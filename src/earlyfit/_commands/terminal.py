"""What reaches the terminal: progress, text that cannot control it, and one line for an error."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import typer


def printable(text: str) -> str:
    """Return text with control characters spelled out."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


@contextmanager
def plain_errors() -> Iterator[None]:
    """End the command with one line and status 1 if its input, memory or disk fails it."""
    try:
        yield
    except BrokenPipeError:
        raise  # the reader has had enough, as `head` does, and typer ends quietly
    except (ValueError, OSError, MemoryError) as error:
        message = str(error) or "There is not enough memory."
        if isinstance(error, OSError) and error.strerror:
            message = f"{error.filename or 'Cannot write the output'}: {error.strerror}."
        typer.echo(f"Error: {printable(' '.join(message.split()))}", err=True)
        raise typer.Exit(1) from error


@contextmanager
def progress(first: str, *, wanted: bool = True) -> Iterator[Callable[[str], None]]:
    """Yield a function that shows what is going on, if standard error is a terminal."""
    if not (wanted and sys.stderr.isatty()):
        yield lambda text: None
        return
    from rich.console import Console
    from rich.text import Text

    with Console(stderr=True).status(Text(printable(first))) as status:
        yield lambda text: status.update(Text(printable(text)))


def require_separate(inputs: list[Path | None], outputs: list[Path | None]) -> None:
    """Refuse, before any work, an output that cannot be written or would replace another file."""
    taken = {path.resolve() for path in inputs if path}
    for path in filter(None, outputs):
        # Where the file system ignores case, two spellings can be one file.
        if path.resolve() in taken or (
            path.is_file() and any(other.exists() and path.samefile(other) for other in taken)
        ):
            raise ValueError(f"{path} is already used by this command. Write to another file.")
        if not path.parent.is_dir():
            raise ValueError(f"{path}: there is no folder {path.parent}. Create it first.")
        taken.add(path.resolve())
