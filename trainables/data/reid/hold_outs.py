"""The sightings that can be used, and the identities that are held out."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from itertools import compress
from pathlib import Path

import numpy as np
from scipy import sparse

from trainables.conventions import sorted_names
from trainables.data.images import ImageList, ImageRef
from trainables.data.intake import intake
from trainables.data.items import Naming
from trainables.data.reid.source import ReidDataSettings, Sighting, Source
from trainables.data.splitting.hold_out import HELD_OUT_SHARES, Pool
from trainables.data.splitting.own import originals, readable, require_training
from trainables.data.splitting.strata import linked
from trainables.errors import InputError

# Query and gallery.
Retrieval = tuple[list[Sighting], list[Sighting]]


def frames_of(sightings: list[Sighting], images: Mapping[Path, ImageRef]) -> ImageList:
    return ImageList(images[path] for each in sightings for path in each.frames)


def usable_sightings(source: Source, settings: ReidDataSettings) -> tuple[Source, dict[Path, ImageRef]]:
    """Without the frames that cannot be read, or that training has from test. Also returns each frame's image."""
    everyone = (*source.train, *source.query, *source.gallery)
    images = {path: ImageRef(path, str(path), unit=each.unit) for each in everyone for path in each.frames}
    usable = readable(ImageList(images.values()), settings)
    intake().settle()

    def keeping(sightings: list[Sighting], paths: set[Path]) -> list[Sighting]:
        kept = (replace(each, frames=[path for path in each.frames if path in paths]) for each in sightings)
        return [each for each in kept if each.frames]

    paths = set(compress(images, usable))
    train, query, gallery = (keeping(part, paths) for part in (source.train, source.query, source.gallery))
    scored = {"test": set(frames_of(query + gallery, images).looks)}
    kept = originals(frames_of(train, images), "training", scored)
    train = keeping(train, set(compress((path for each in train for path in each.frames), kept)))
    return replace(source, train=train, query=query, gallery=gallery), images


def held_out_identities(
    source: Source, images: Mapping[Path, ImageRef], settings: ReidDataSettings
) -> tuple[list[Sighting], dict[str, Retrieval]]:
    """What is left to train on, and each scored split. Identities that share a unit or an image stay together."""
    if intake().for_scoring_only:
        query, gallery = (source.query, source.gallery) if source.query else source.divide(source.train)
        return gallery, dict.fromkeys(("test", "validation"), (query, gallery))
    require_training(["train"] if source.train else ["query", "gallery"])
    train, sightings = source.train, Counter(each.identity for each in source.train)
    if len(sightings) < 4:
        raise InputError(f"data: {len(sightings)} training identities are too few to hold out 2 and train on 2 more.")
    # Someone seen only once has nothing to be matched with.
    candidates = sorted_names(name for name, count in sightings.items() if count > 1)
    names = np.random.default_rng(settings.seed).permutation(candidates).tolist()
    names += [name for name, count in sightings.items() if count == 1]
    of_frames = [each.identity for each in train for _ in each.frames]
    by_frame = linked(of_frames, Naming.of(settings).clusters(frames_of(train, images)).tolist())
    clusters = dict(zip(of_frames, by_frame.tolist(), strict=True))
    is_candidate = sparse.csr_array(np.arange(len(names))[:, None] < len(candidates), dtype=np.int32)
    pool = Pool(np.arange(len(names)), np.array([clusters[name] for name in names]), is_candidate, settings.seed)

    retrievals = {"test": (source.query, source.gallery)}
    for split, wanted in {"test": settings.test_identities, "validation": settings.validation_identities}.items():
        if split == "test" and source.query:
            continue
        count = wanted or max(2, round(HELD_OUT_SHARES[split] * len(sightings)))
        too_few = InputError(f"data.{split}_identities: too few identities to hold out {count} and train on 2 more.")
        if count >= pool.supply[0]:
            raise too_few
        held = {names[row] for row in pool.take_counts(split, np.array([count]))}
        retrievals[split] = source.divide([each for each in train if each.identity in held])
        train = [each for each in train if each.identity not in held]
        if len(pool.rows) < 2 or not all(retrievals[split]):
            raise too_few
        intake().note(f"The {split} split is {len(held)} identities held out of the training data.")
    return train, retrievals
