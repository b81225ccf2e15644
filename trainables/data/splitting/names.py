"""What splits are called."""

from pathlib import Path

from trainables.data.files.listing import words_of
from trainables.errors import InputError

SPLITS = ("train", "validation", "test")
SPLIT_NAMES = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["validation", "validate", "valid", "val", "dev"], "validation"),
    **dict.fromkeys(["test", "testing"], "test"),
}


def split_named(name: str) -> str | None:
    return SPLIT_NAMES.get(name.strip().lower())


def split_in(name: str) -> str | None:
    """The one split that a name such as `labels_val` or `trainImages` speaks of."""
    found = {SPLIT_NAMES[word] for word in words_of(name) if word in SPLIT_NAMES}
    return found.pop() if len(found) == 1 else None


def without_split(name: str) -> tuple[str, ...]:
    """The words that the names of one data set's splits share."""
    return tuple(word for word in words_of(name) if word not in SPLIT_NAMES)


def split_folders(entries: list[Path]) -> dict[str, Path]:
    """Those of `entries` that are folders named after a split."""
    found: dict[str, Path] = {}
    for entry in entries:
        if (split := split_named(entry.name)) and entry.is_dir():
            if split in found:
                raise InputError(f"data.path: both {found[split]} and {entry} could be the {split} split.")
            found[split] = entry
    return found
