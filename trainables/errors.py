"""The errors that users see as a short message instead of a traceback."""

import difflib
from collections.abc import Iterable


class InputError(Exception):
    """Something that the user supplied is wrong. The message says what, and how to put it right."""


class UnreachableError(InputError, OSError):
    """A file cannot be had from here and now. In a study that says nothing about the trial which needed it."""


class NonFiniteError(Exception):
    """Training produced NaN or infinity."""


def suggestion(wrong: object, options: Iterable[object]) -> str:
    """The nearest right value, or all of them when none is near."""
    names = [str(option) for option in options]
    by_lower_case = {name.lower(): name for name in names}
    nearest = difflib.get_close_matches(str(wrong).lower(), by_lower_case, n=1)
    if nearest:
        return f"Did you mean '{by_lower_case[nearest[0]]}'?"
    shown = ", ".join(names[:20]) + (", ..." if len(names) > 20 else "")
    return f"Choose from: {shown}." if names else "There is nothing to choose here."
