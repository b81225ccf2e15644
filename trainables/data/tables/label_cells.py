"""Cells that list several labels."""

import ast
import re
from collections import Counter
from collections.abc import Collection
from enum import IntEnum

from trainables.data.names import plain_number

QUOTED = r"""(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
# In the order in which they are tried. A later one may be part of a name where an earlier one separates.
SEPARATORS = (";|", ",", " ", "/")


class Likelihood(IntEnum):
    NO = 0
    MAYBE = 1
    YES = 2


def is_list(cell: str) -> bool:
    """As Python, NumPy or JSON write one."""
    return cell[:1] + cell[-1:] == "[]" or bool(re.fullmatch(rf"[({{]\s*({QUOTED}\s*,?\s*)*[)}}]|set\(\)", cell))


def labels_in(cell: str, separators: str) -> list[str]:
    if is_list(cell):
        inside = cell.removeprefix("set")[1:-1]
        if quoted := re.findall(QUOTED, inside) if re.match(r"\s*(u|np\.str_\()?['\"]", inside) else None:
            return [name for each in quoted if (name := ast.literal_eval(each).strip())]
        parts = [
            plain_number(part.strip().removesuffix(".")) for part in re.split("," if "," in inside else r"\s", inside)
        ]
    else:
        parts = re.split(f"[{re.escape(separators)}]", cell) if separators else [cell]
    return [name for part in parts if (name := part.strip())]


def likeliest_separator(values: Collection[str], plural: bool, several: bool) -> tuple[str, Likelihood]:
    """What may join labels in the distinct `values` of a column, and how likely it is that it does.

    Labels that are joined turn up again, alone or beside others, where the words of a long name mostly do not.
    `plural` says that the column has a name such as `tags`, and `several` that the task is multi-label.
    """
    best = ("", Likelihood.NO)
    for separators in SEPARATORS:
        split = [labels_in(value, separators) for value in values if value and not is_list(value)]
        if not (joined := [parts for parts in split if len(parts) > 1]):
            continue
        uses, alone = (
            Counter(part for parts in split for part in set(parts)),
            {parts[0] for parts in split if len(parts) == 1},
        )
        recurring = sum(all(uses[part] > 1 for part in parts) for parts in joined) / len(joined)
        of_others = sum(alone.issuperset(parts) for parts in joined)
        varied = len(set(map(len, split))) > 1
        if (
            (separators in SEPARATORS[:2] and (several or plural))
            or (separators == SEPARATORS[0] and max(uses.values()) > 1 and varied)
            or (recurring >= 0.5 and (several or (plural and varied)))
            or of_others >= max(2, len(joined) / 2)
        ):
            # Beside another separator, a comma joins labels only if they turn up without it too.
            with_comma = [labels_in(part, ",") for part in uses if "," in part]
            return separators + "," * any(uses.keys() >= {*parts} for parts in with_comma), Likelihood.YES
        maybe = of_others >= len(joined) / 4 or (varied and recurring >= 0.5 and len(split) > len(uses))
        if (maybe or ((several or (plural and varied)) and max(uses.values()) > 1)) and not best[1]:
            best = (separators, Likelihood.MAYBE)
    return best
