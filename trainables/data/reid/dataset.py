"""A re-identification study's training set, and the query and gallery of its validation and test splits."""

from collections import Counter
from dataclasses import dataclass
from itertools import accumulate, islice, pairwise

import numpy as np
import torch
from torch import Tensor

from trainables.conventions import sorted_names
from trainables.data.dataset import Overview, TaskData, overlap_notes, read_source
from trainables.data.images import ImageList
from trainables.data.items import Naming
from trainables.data.reid import layouts
from trainables.data.reid.source import ReidDataSettings, Sighting, Source
from trainables.data.splitting import HELD_OUT_SHARES
from trainables.errors import InputError
from trainables.metrics.ranking import RetrievalProtocol
from trainables.storage.files import digest

READERS = {
    "prcc": layouts.read_prcc,
    "vc_clothes": layouts.read_vc_clothes,
    "celeb_reid": layouts.read_celeb_reid,
    "ccvid": layouts.read_ccvid,
    "ltcc": layouts.read_ltcc,
    "market1501": layouts.read_market1501,
    "table": layouts.read_reid_table,
}


@dataclass(frozen=True)
class People:
    frames: ImageList
    # Each sighting's positions in `frames`.
    spans: list[range]
    # For each sighting: identity, camera and outfit.
    labels: Tensor


@dataclass(frozen=True)
class ReidData(TaskData):
    train: People
    # By split: query and gallery.
    held_out: dict[str, tuple[People, People]]
    protocols: dict[str, RetrievalProtocol]
    video: bool
    has_outfits: bool
    notes: list[str]
    naming: Naming

    @property
    def parts(self) -> dict[str, People]:
        parts = {"train": self.train}
        for split, (query, gallery) in self.held_out.items():
            parts |= {f"{split} query": query, f"{split} gallery": gallery}
        return parts

    def fingerprint(self) -> dict[str, str]:
        hashes: dict[str, str] = {}
        for name, people in self.parts.items():
            labels = [people.labels.tolist(), [len(span) for span in people.spans]]
            hashes |= {f"{name} images": people.frames.digest, f"{name} labels": digest(labels)}
        return hashes

    def scorable_queries(self, split: str, suffix: str) -> int:
        query, gallery = self.held_out[split]
        return self.protocols[suffix].scorable_queries(query.labels, gallery.labels) if suffix in self.protocols else 0

    def overview(self) -> Overview:
        counts = {
            name: {
                "identities": len(people.labels[:, 0].unique()),
                **({"outfits": len(people.labels[:, 2].unique())} if self.has_outfits else {}),
                "tracklets" if self.video else "images": len(people.spans),
            }
            for name, people in self.parts.items()
        }
        held_out = {name: people.frames for name, people in self.parts.items() if name != "train"}
        notes = self.notes + overlap_notes(self.train.frames, held_out)
        for split, (query, _) in self.held_out.items():
            scored = (f"{self.scorable_queries(split, suffix)} for rank1{suffix}" for suffix in self.protocols)
            notes.append(
                f"Of the {len(query.spans)} {split} queries, these have a match and count: {', '.join(scored)}."
            )
        return Overview("", counts, {name: len(people.frames) for name, people in self.parts.items()}, notes)


def load_reid(settings: ReidDataSettings) -> ReidData:
    if settings.unit:
        raise InputError("data.unit: in re-identification the unit is always the identity.")
    source = read_source(settings, READERS, Source)
    if bool(source.query) != bool(source.gallery):
        raise InputError("data: a test split needs both query and gallery images.")
    notes, train = list(source.notes), source.train
    sightings = Counter(each.identity for each in train)
    # Someone seen only once has nothing to be matched with.
    candidates = sorted_names(name for name, count in sightings.items() if count > 1)
    shuffled = iter(np.random.default_rng(settings.seed).permutation(candidates).tolist())
    retrievals = {"test": (source.query, source.gallery)}
    for split, wanted in {"test": settings.test_identities, "validation": settings.validation_identities}.items():
        if split == "test" and source.query:
            continue
        count = wanted or max(2, round(HELD_OUT_SHARES[split] * len(sightings)))
        held = set(islice(shuffled, count))
        retrievals[split] = source.divide([each for each in train if each.identity in held])
        train = [each for each in train if each.identity not in held]
        if len(held) < count or len({each.identity for each in train}) < 2 or not all(retrievals[split]):
            raise InputError(f"data.{split}_identities: too few identities to hold out {count} and train on 2 more.")
        notes.append(f"The {split} split is {count} identities held out of the training data.")
    has_outfits = train[0].clothes is not None
    held_out = {}
    for split in ("validation", "test"):
        query, gallery = _numbered(*retrievals[split])
        held_out[split] = (query, gallery)
    protocols = source.protocols if has_outfits else {"": source.protocols[""]}
    return ReidData(_numbered(train)[0], held_out, protocols, source.video, has_outfits, notes, Naming.of(settings))


def _numbered(*parts: list[Sighting]) -> list[People]:
    """The parts share one numbering of identities and outfits."""
    everyone = [each for part in parts for each in part]
    identities = {name: number for number, name in enumerate(sorted_names(each.identity for each in everyone))}
    worn = sorted({(identities[each.identity], each.clothes or "") for each in everyone})
    outfits = {outfit: number for number, outfit in enumerate(worn)}
    # Without camera labels each sighting gets a camera of its own. A shared one would rule out every match.
    unique_cameras = {each.frames[0]: number for number, each in enumerate(everyone)}

    def people(part: list[Sighting]) -> People:
        labels = []
        for each in part:
            identity, camera = (
                identities[each.identity],
                unique_cameras[each.frames[0]] if each.camera is None else each.camera,
            )
            labels.append((identity, camera, outfits[identity, each.clothes or ""]))
        edges = accumulate((len(each.frames) for each in part), initial=0)
        frames = ImageList.of_files(path for each in part for path in each.frames)
        return People(frames, [range(start, end) for start, end in pairwise(edges)], torch.tensor(labels))

    built = {id(part): people(part) for part in parts}
    return [built[id(part)] for part in parts]
