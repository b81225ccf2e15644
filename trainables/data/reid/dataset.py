"""A re-identification study's training set, and the query and gallery of its validation and test splits."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import accumulate, pairwise
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from trainables.conventions import sorted_names
from trainables.data.dataset import TaskData, read_source, refuse_unread
from trainables.data.images import ImageList, ImageRef
from trainables.data.items import Naming
from trainables.data.overview import Overview
from trainables.data.reid import layouts
from trainables.data.reid.hold_outs import frames_of, held_out_identities, usable_sightings
from trainables.data.reid.source import ReidDataSettings, Sighting, Source
from trainables.data.reid.table import read_reid_table
from trainables.data.splitting.strata import linked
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
    "table": read_reid_table,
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
    naming: Naming

    @property
    def parts(self) -> dict[str, People]:
        parts = {"train": self.train}
        for split, (query, gallery) in self.held_out.items():
            parts |= {f"{split} query": query, f"{split} gallery": gallery}
        return parts

    def images_by_split(self) -> dict[str, ImageList]:
        scored = {split: (query.frames, gallery.frames) for split, (query, gallery) in self.held_out.items()}
        return {"train": self.train.frames} | {
            split: query if query is gallery else ImageList([*query.refs, *gallery.refs])
            for split, (query, gallery) in scored.items()
        }

    def fingerprint(self) -> dict[str, str]:
        hashes: dict[str, str] = {}
        for name, people in self.parts.items():
            labels = [people.labels.tolist(), [len(span) for span in people.spans]]
            hashes |= {f"{name} images": people.frames.digest, f"{name} labels": digest(labels)}
        return hashes | self.naming.fingerprint(self.held_out["test"][0].frames)

    def scorable_queries(self, split: str, suffix: str) -> int:
        query, gallery = self.held_out[split]
        return self.protocols[suffix].scorable_queries(query.labels, gallery.labels) if suffix in self.protocols else 0

    def query_units(self, split: str) -> np.ndarray:
        """Queries are drawn together if they show one identity, or share a unit."""
        query = self.held_out[split][0]
        identities, firsts = query.labels[:, 0].numpy(), query.frames.take([span[0] for span in query.spans])
        return linked(identities.tolist(), self.naming.units(firsts)) if self.naming.unit else identities

    def overview(self) -> Overview:
        counts = {
            name: {
                "identities": len(people.labels[:, 0].unique()),
                **({"outfits": len(people.labels[:, 2].unique())} if self.has_outfits else {}),
                "tracklets" if self.video else "images": len(people.spans),
            }
            for name, people in self.parts.items()
        }
        notes = []
        for split, (query, _) in self.held_out.items():
            scored = (f"{self.scorable_queries(split, suffix)} for rank1{suffix}" for suffix in self.protocols)
            notes.append(
                f"Of the {len(query.spans)} {split} queries, these have a match and count: {', '.join(scored)}."
            )
        return Overview("", counts, {name: len(people.frames) for name, people in self.parts.items()}, notes)


def load_reid(settings: ReidDataSettings) -> ReidData:
    refuse_unread(settings, ["exclude"])
    source = read_source(settings, READERS, Source)
    if bool(source.query) != bool(source.gallery):
        raise InputError("data: a test split needs both query and gallery images.")
    source, images = usable_sightings(source, settings)
    train, retrievals = held_out_identities(source, images, settings)
    has_outfits = train[0].clothes is not None
    held_out = {}
    for split in ("validation", "test"):
        query, gallery = _numbered(images, *retrievals[split])
        held_out[split] = (query, gallery)
    protocols, naming = source.protocols if has_outfits else {"": source.protocols[""]}, Naming.of(settings)
    data = ReidData(_numbered(images, train)[0], held_out, protocols, source.video, has_outfits, naming)
    for split, (sought, known) in retrievals.items():
        if not data.scorable_queries(split, ""):
            matched = {each.identity for each in sought} & {each.identity for each in known}
            raise InputError(
                f"data: no {split} query has a match from another camera, and only such matches count. "
                "If cameras do not matter here, remove the `camera` column."
                if matched
                else f"data: no {split} query's identity is in the gallery."
            )
    scored = {split: frames_of([*query, *gallery], images) for split, (query, gallery) in retrievals.items()}
    naming.report({"train": data.train.frames} | scored)
    return data


def _numbered(images: Mapping[Path, ImageRef], *parts: list[Sighting]) -> list[People]:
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
        frames = frames_of(part, images)
        return People(frames, [range(start, end) for start, end in pairwise(edges)], torch.tensor(labels))

    built = {id(part): people(part) for part in parts}
    return [built[id(part)] for part in parts]
