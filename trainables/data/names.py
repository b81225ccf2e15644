"""Names of classes, groups and units that differ only in how they were typed."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence, Set

from trainables.config import TableSettings
from trainables.data.intake import intake
from trainables.errors import InputError, first_few, suggestion

UNKNOWN_WORDS = {"na", "n/a", "nan", "none", "null", "unknown", "?"}
# These name a unit by themselves.
PEOPLE = (
    "patient|subject|person|participant|individual|identity|photographer|sender|uploader|author|writer|speaker|user"
)
# What copying from a terminal or a page leaves around a name.
DEBRIS = re.compile(r"\x1b\[[\d;]*m|</?[a-z]+>|&nbsp;?|\*\*|[\x00\u200b\ufeff]")


def plain_number(cell: str) -> str:
    """pandas writes 1 as 1.0 in a column that has a blank, and NumPy as 1.0e+00."""
    whole = re.fullmatch(r"\+?(-?\d+)(\.0+|,0{1,2})?(e[+-]?0+)?", cell.replace("\N{MINUS SIGN}", "-"), re.IGNORECASE)
    return whole[1] if whole else cell


def plain_name(name: str) -> str:
    """The same for `Golden retriever`, `golden_retriever.` and the like, and for 7, 007 and 7.0."""
    name = plain_number(DEBRIS.sub("", unicodedata.normalize("NFKC", name).casefold()).strip())
    name = re.sub(r"(?<=[^\W\d])[\s_-]+(?=\w)|\s+", " ", name).rstrip(".,; ") or name
    return (name.lstrip("0") or "0") if name.isdecimal() else name


def one_spelling(
    counts: Counter[str], what: str, settings: TableSettings, distinct: Collection[str] = ()
) -> dict[str, str]:
    """Each name with the one that it counts as. Those in `distinct` are known to be meant as they are."""
    alike = defaultdict(list)
    for name in sorted(counts, key=lambda name: (-counts[name], name)):
        alike[plain_name(name)].append(name)
    clashes = [names for names in alike.values() if len(names) > 1 and not set(names) <= set(distinct)]
    shown = first_few(" and ".join(f"{name!r} ({counts[name]:,})" for name in names) for names in clashes)
    if clashes and settings.lookalikes is None:
        intake().fault(
            f"data.lookalikes: these {what} look like one: {shown}. "
            "Set data.lookalikes to merge if they are, or to distinct if they are not."
        )
    if not clashes or settings.lookalikes == "distinct":
        return {name: name for name in counts}
    intake().note(f"These {what} are merged, each under its commonest spelling: {shown}.")
    return {name: name for name in counts} | {name: names[0] for names in clashes for name in names}


def unknown_among(values: Iterable[str], unknown: Collection[str]) -> Set[str]:
    """Those that stand for no value. Where there is only -1 and 1, as in CelebA, -1 means no."""
    numbers = {value: plain_number(value) for value in values}
    meant = set(map(plain_number, unknown)) - ({"-1"} if set(numbers.values()) == {"-1", "1"} else set())
    return {value for value, number in numbers.items() if number in meant}


def class_named(name: str, classes: Sequence[str], setting: str) -> str:
    """The class as the data spells it."""
    found = [name] if name in classes else [each for each in classes if plain_name(each) == plain_name(name)]
    if len(found) != 1:
        raise InputError(f"{setting}: there is no class '{name}'. {suggestion(name, classes)}")
    return found[0]


def matched_classes(ours: Sequence[str], theirs: Sequence[str], whose: str, subset: bool = False) -> list[int]:
    """For each of the data's classes, its position in `theirs`. Unless it may be a `subset`, it must have them all."""
    exact, alike = defaultdict(list), defaultdict(list)
    for place, name in enumerate(theirs):
        exact[name].append(place)
        alike[plain_name(name)].append(place)
    found = {name: exact.get(name) or alike.get(plain_name(name), []) for name in ours}
    uses = Counter(place for places in found.values() for place in places)
    if unclear := [name for name, places in found.items() if sum(map(uses.__getitem__, places)) > 1]:
        raise InputError(f"The data's classes {first_few(unclear)} do not each match one class of the {whose}.")
    only_ours = [name for name, places in found.items() if not places]
    only_theirs = [name for place, name in enumerate(theirs) if place not in uses]
    if only_ours or (only_theirs and not subset):
        sides = {"data": only_ours, whose: only_theirs}
        said = [f"Only the {side} has {first_few(names)}." for side, names in sides.items() if names]
        advice = "" if only_ours else " If the data is meant to have only some of them, add --subset."
        raise InputError(f"The {whose}'s classes are not the data's. {' '.join(said)}{advice}")
    return [place for [place] in found.values()]
