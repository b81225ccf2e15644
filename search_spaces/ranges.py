"""The values that one setting may take."""

import difflib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Literal

RANGE_KEYS = ("low", "high", "log", "step")
VARYING_KEYS = {"choice", "low", "high", "by"}
LONGEST_LIST = 100_000
# The share of a range that counts as its end.
END = 0.02

End = Literal["lowest", "highest"]


class SpaceError(ValueError):
    """A range or choice is written wrongly. The message starts with its key."""


@dataclass(frozen=True)
class Choice:
    options: Sequence[Any]

    def extremes(self) -> Sequence[Any]:
        return self.options

    def values(self) -> Sequence[Any] | None:
        return self.options

    def end_at(self, value: Any) -> End | None:
        """Of three or more numbers. With two, either would be an end."""
        if len(self.options) < 3 or not all(type(option) in (int, float) for option in self.options):
            return None
        return "lowest" if value == min(self.options) else "highest" if value == max(self.options) else None

    def written(self) -> dict[str, Any]:
        return {"choice": list(self.options)}

    def __str__(self) -> str:
        return ", ".join(map(str, self.options))


@dataclass(frozen=True)
class Range:
    low: float
    high: float
    log: bool = False
    step: float | None = None
    # Decided by the setting's type, where it has one: `alpha: {low: 1, high: 100}` is no range of integers.
    integer: bool = False

    def extremes(self) -> Sequence[Any]:
        return [self.low, self.high] if self.step is None else [self.low, self.at(1), self.high]

    def at(self, steps: int) -> float:
        """In decimal arithmetic, so that three steps of 0.1 make 0.3."""
        value = Decimal(str(self.low)) + steps * Decimal(str(self.step or 1))
        return int(value) if self.integer else float(value)

    def share_of(self, value: float) -> float:
        """How far along the range `value` lies, from 0 to 1."""
        scale = math.log if self.log else float
        return (scale(value) - scale(self.low)) / (scale(self.high) - scale(self.low))

    def end_at(self, value: float) -> End | None:
        if len(self.values() or range(3)) < 3:
            return None
        return "lowest" if (share := self.share_of(value)) <= END else "highest" if share >= 1 - END else None

    def at_share(self, share: float) -> float:
        low, high = self.low, self.high
        value = low * (high / low) ** share if self.log else low + share * (high - low)
        if self.step or self.integer:
            return self.at(round((value - low) / (self.step or 1)))
        return float(min(max(value, low), high))

    def values(self) -> Sequence[Any] | None:
        """All the values, or None if there are too many to list."""
        if self.step is None and not self.integer:
            return None
        count = round((self.high - self.low) / (self.step or 1)) + 1
        return [self.at(steps) for steps in range(count)] if count <= LONGEST_LIST else None

    def written(self) -> dict[str, Any]:
        optional = {"log": self.log, "step": self.step}
        return {"low": self.low, "high": self.high} | {key: value for key, value in optional.items() if value}

    def __str__(self) -> str:
        scale = " (log)" if self.log else f" in steps of {self.step:g}" if self.step else ""
        return f"{self.low:g} to {self.high:g}{scale}"


Dimension = Choice | Range


@dataclass(frozen=True)
class Cases:
    """A range or choice for each value of the setting `by`, which stands beside this one."""

    by: str
    cases: Mapping[Any, Dimension]

    def written(self) -> dict[str, Any]:
        return {"by": self.by, "cases": {str(value): case.written() for value, case in self.cases.items()}}

    def __str__(self) -> str:
        return "; ".join(f"{case} for {value}" for value, case in self.cases.items())


def parse_setting(written: Any, key: str) -> Dimension | Cases | None:
    """None means a fixed value, or a section of further settings."""
    if not isinstance(written, Mapping):
        return None
    if written.keys() & {"choice", "choices"}:
        _allow_only(written, ("choice",), key)
        return _parse_choice(written["choice"], key)
    if written.keys() & {"by", "cases"}:
        _allow_only(written, ("by", "cases"), key)
        return _parse_cases(written, key)
    if written.keys() & {"low", "high", "log"} or written.keys() == {"min", "max"}:
        _allow_only(written, RANGE_KEYS, key)
        return _parse_range(written, key)
    return None


def _allow_only(written: Mapping[str, Any], allowed: Sequence[str], key: str) -> None:
    for name in written:
        if name not in allowed:
            nearest = difflib.get_close_matches(str(name), allowed, n=1)
            advice = f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(allowed)}."
            raise SpaceError(f"{key}.{name}: unknown key. {advice}")


def _parse_choice(options: Any, key: str) -> Choice:
    if not isinstance(options, list) or not options:
        raise SpaceError(f"{key}.choice: expected a list of at least one value, got {options!r}.")
    for position, option in enumerate(options):
        if option in options[:position]:
            raise SpaceError(f"{key}.choice: {option!r} is listed twice.")
    return Choice(options)


def _parse_cases(written: Mapping[str, Any], key: str) -> Cases:
    if not isinstance(written.get("by"), str) or not isinstance(written.get("cases"), Mapping):
        raise SpaceError(f"{key}: expected `by`, naming a setting beside it, and `cases`, with a range for each value.")
    cases = {}
    for value, case in written["cases"].items():
        parsed = parse_setting(case, f"{key}.cases.{value}") or Choice([case])
        if isinstance(parsed, Cases):
            raise SpaceError(f"{key}.cases.{value}: cases cannot be nested.")
        cases[value] = parsed
    return Cases(written["by"], cases)


def _parse_range(written: Mapping[str, Any], key: str) -> Range:
    for name in ("low", "high", *(written.keys() & {"step"})):
        value = written.get(name)
        if isinstance(value, bool) or not isinstance(value, int | float) or not math.isfinite(value):
            raise SpaceError(f"{key}.{name}: a range needs a finite number here, got {value!r}.")
    low, high, log, step = written["low"], written["high"], written.get("log", False), written.get("step")
    if not isinstance(log, bool):
        raise SpaceError(f"{key}.log: expected true or false, got {log!r}.")
    if low >= high:
        raise SpaceError(f"{key}: low ({low:g}) must be below high ({high:g}).")
    if log and low <= 0:
        raise SpaceError(f"{key}.low: a log range must start above 0, got {low:g}. Try {high / 1e4:g}.")
    if step is not None:
        if log:
            raise SpaceError(f"{key}: a range takes `log` or `step`, not both.")
        if step <= 0 or not math.isclose((high - low) / step, round((high - low) / step)):
            raise SpaceError(f"{key}.step: steps of {step:g} do not lead from {low:g} to {high:g}.")
    return Range(low, high, log, step, integer=all(isinstance(each, int) for each in (low, high, step or 1)))
