"""A data set in numbers and notes, as `check` shows it and a study stores it."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Overview:
    """`counts` is a table with a column for each split."""

    row_title: str
    counts: dict[str, dict[str, int]]
    # The number of images in each split.
    sizes: dict[str, int]
    notes: list[str] = field(default_factory=list)
    classes: list[str] = field(default_factory=list)
    # By split, then by group.
    groups: dict[str, dict[str, int]] = field(default_factory=dict)
    # As in `Intake`.
    caveats: list[str] = field(default_factory=list)
    left_out: dict[str, int] = field(default_factory=dict)
