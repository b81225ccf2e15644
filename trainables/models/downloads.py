"""Handing the weights that a driver has fetched to nodes that may have no internet."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import torch

from trainables.conventions import HUB_PREFIX
from trainables.storage.files import write_bytes
from trainables.storage.location import Location, files_under
from trainables.storage.transfer import copy_file

INCEPTION = "checkpoints/weights-inception-*.pth"


def publish_downloads(names: Iterable[str], with_inception: bool, to: Location) -> None:
    """`names` may be any settings' values. Those that name something in this machine's caches are copied."""
    caches, there = _caches(), files_under(to)
    wanted = {
        "hub": [file for name in set(names) for file in _latest_revision(caches["hub"], _repository(name))],
        "torch": list(caches["torch"].glob(INCEPTION)) if with_inception else [],
    }
    for cache, files in wanted.items():
        for file in files:
            if (name := f"{cache}/{file.relative_to(caches[cache]).as_posix()}") not in there:
                copy_file(file, to / name)


def take_downloads(published: Location) -> None:
    """Into this machine's caches, which both libraries fall back on when they cannot reach their server."""
    if not (names := files_under(published)):
        return
    caches = _caches()
    # A revision is named only once it is whole.
    for name in sorted(names, key=lambda name: name.endswith("refs/main")):
        cache, _, rest = name.partition("/")
        if cache not in caches or name.endswith(".partial"):
            continue
        if not (target := caches[cache] / rest).exists():
            copy_file(published / name, target)
        elif name.endswith("refs/main") and target.read_bytes() != (revision := (published / name).read_bytes()):
            write_bytes(target, revision)


def _caches() -> dict[str, Path]:
    from huggingface_hub.constants import HF_HUB_CACHE

    return {"hub": Path(HF_HUB_CACHE), "torch": Path(torch.hub.get_dir())}


def _repository(name: str) -> str:
    import timm

    # Of a text that only looks like a name with a tag.
    with suppress(RuntimeError):
        if published := timm.get_pretrained_cfg(name):
            return published.hf_hub_id or ""
    return "/".join(name.removeprefix(HUB_PREFIX).split("/")[:2])


def _latest_revision(cache: Path, repository: str) -> Iterator[Path]:
    """With the marks of the optional files that it lacks, which `transformers` would otherwise ask for."""
    folder = cache / f"models--{repository.replace('/', '--')}"
    if "/" in repository and (main := folder / "refs/main").is_file():
        for part in ("snapshots", ".no_exist"):
            yield from filter(Path.is_file, (folder / part / main.read_text()).rglob("*"))
        yield main
