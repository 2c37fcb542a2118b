"""The error for bad input, and the limits past which input is refused."""

from collections.abc import Iterable
from difflib import get_close_matches

MOST_TEXT_BYTES = 2**30
MOST_ARRAY_BYTES = 8 * 2**30
MOST_LINE_CHARACTERS = 2**25
MOST_CELLS = 100_000_000
MOST_COLUMNS = 1_000_000
MOST_SPARSE_COLUMNS = 2**24
MOST_CLASSES = 1000


class InputError(ValueError):
    """A problem with the user's files or options, in words that are shown as they are."""


def require_within(source: object, amount: int, limit: int, what: str) -> None:
    """Refuse ``source`` if it has more than ``limit`` of ``what``."""
    if amount > limit:
        raise InputError(
            f"{source}: has more than the limit of {limit:,} {what}. Use a part of it, or load it "
            "in Python and call the estimator."
        )


def quoted(text: str) -> str:
    """Return a user's text, shortened and with anything invisible spelled out."""
    return repr(text if len(text) <= 60 else text[:57] + "...").replace("\\\\", "\\")


def listed(names: Iterable[str], most: int = 6) -> str:
    """Return the first few names, and a count of the others."""
    names = list(names)
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(quoted, names[:most])) + rest


def suggestion(wrong: str, names: Iterable[str]) -> str:
    """Return a sentence with the name that was probably meant, or else with those on offer."""
    by_folded = {name.casefold(): name for name in names}
    if close := get_close_matches(wrong.casefold(), by_folded, n=1):
        return f"Did you mean {quoted(by_folded[close[0]])}?"
    return f"It has {listed(by_folded.values())}." if by_folded else ""
