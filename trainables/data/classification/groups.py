"""The groups that worst-group accuracy and group methods go by."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from trainables.data.classification.source import Labelled
from trainables.data.dataset import sorted_names
from trainables.errors import InputError


@dataclass(frozen=True)
class Groups:
    names: list[str]
    # By split, each image's position in `names`, and the number of its attribute. Training may lack them.
    members: dict[str, np.ndarray]
    attributes: dict[str, np.ndarray]

    def counts(self, split: str) -> dict[str, int]:
        return dict(zip(self.names, np.bincount(self.members[split], minlength=len(self.names)).tolist(), strict=True))


def find_groups(splits: Mapping[str, Labelled], classes: list[str], by_class: bool) -> Groups | None:
    """With `by_class`, a group is a class and an attribute together. Otherwise it is the attribute alone."""
    known = {}
    for name, split in splits.items():
        if split.attributes is not None and (split.attributes != "").any():
            if (unknown := split.attributes == "").any():
                image = split.images.refs[unknown.argmax()]
                raise InputError(f"data: {image.name} has no group, though other {name} images do.")
            known[name] = split.attributes
    if not known:
        return None
    if lacking := [name for name in splits if name not in known and name != "train"]:
        raise InputError(
            f"data: the {lacking[0]} split has no groups, so they cannot be scored. Set data.group_column to null."
        )
    values = sorted_names(value for by_image in known.values() for value in by_image.tolist())
    numbers = {value: number for number, value in enumerate(values)}
    attributes = {name: np.array([numbers[value] for value in by_image.tolist()]) for name, by_image in known.items()}
    if not by_class:
        return Groups(values, attributes, attributes)
    members = {name: splits[name].labels * len(values) + by_image for name, by_image in attributes.items()}
    return Groups([f"{label} | {value}" for label in classes for value in values], members, attributes)
