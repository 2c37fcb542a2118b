"""Write a file so that it appears whole or not at all."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield an empty temporary file, and move it to ``path`` if the block ends without an error.

    It has the suffix of ``path``, and the permissions of the file that it replaces or else of any
    new file. A link is followed. A device or pipe cannot be replaced, and is yielded as it is.
    """
    given = Path(path)
    if given.is_dir():
        raise IsADirectoryError(f"{given} is a folder. Give the name of a file.")
    if given.exists() and not given.is_file():
        yield given
        return
    target = given.resolve()
    temporary = target.with_name(f".{os.urandom(6).hex()}.{target.name[-48:]}")
    try:
        temporary.touch(exist_ok=False)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(given)) from None
    try:
        if target.exists():
            shutil.copymode(target, temporary)
        yield temporary
        # A full disk may show only now, and a crash must not leave the new name on empty blocks.
        with temporary.open("r+b") as written:
            os.fsync(written.fileno())
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)
