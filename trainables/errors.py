"""The errors that users see as a short message instead of a traceback."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

MOST_NAMED = 10


class InputError(Exception):
    """Something that the user supplied is wrong. The message says what, and how to put it right."""


class UnreachableError(InputError, OSError):
    """A file cannot be had from here and now. In a study that says nothing about the trial which needed it."""


class NonFiniteError(Exception):
    """Training produced NaN or infinity."""


class Faults:
    """Gathers the errors of checks that do not depend on each other, so that the user sees them all at once."""

    def __init__(self, *errors: InputError) -> None:
        self.errors = list(errors)

    @contextmanager
    def noted(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self.errors.append(error)

    def as_one(self) -> InputError:
        lines = dict.fromkeys(line for error in self.errors for line in str(error).split("\n"))
        return InputError("\n".join(lines)) if self.errors[1:] else self.errors[0]

    def raise_any(self) -> None:
        if self.errors:
            raise self.as_one()


def suggestion(wrong: object, options: Iterable[object]) -> str:
    """The nearest right value, or all of them when none is near."""
    names = [str(option) for option in options]
    by_lower_case = {name.lower(): name for name in names}
    nearest = difflib.get_close_matches(str(wrong).lower(), by_lower_case, n=1)
    if nearest:
        return f"Did you mean '{by_lower_case[nearest[0]]}'?"
    shown = ", ".join(names[:20]) + (", ..." if len(names) > 20 else "")
    return f"Choose from: {shown}." if names else "There is nothing to choose here."


def first_few(names: Iterable[object]) -> str:
    listed = [str(name) for name in names]
    return ", ".join(listed[:MOST_NAMED]) + (f" and {len(listed) - MOST_NAMED:,} more" if listed[MOST_NAMED:] else "")
