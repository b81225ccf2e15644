"""The files that a complete run leaves beside its result."""

import torch

from trainables.data.seen import encode_seen, scored_digest
from trainables.models.adaptation import frozen_names
from trainables.models.reuse import origin_of
from trainables.models.weights import encode_weights
from trainables.pictures import save_pictures
from trainables.regularizers import Context, Stack
from trainables.storage.files import digest, write_bytes, write_json
from trainables.storage.migration import FORMAT
from trainables.storage.run_folder import RunFolder
from trainables.tasks import Scores, Task
from trainables.tasks.predictor import Scoring


def save_model(task: Task, folder: RunFolder) -> None:
    weights, metadata = task.model.state_dict(), None
    if (
        folder.in_study
        and (origin := origin_of(task.model))
        and (names := sorted(frozen_names(task.model) & weights.keys()))
    ):
        frozen, metadata = {name: weights.pop(name) for name in names}, {"frozen": digest([origin, names])}
        if not (shared := folder.frozen_weights(metadata["frozen"])).is_file():
            write_bytes(shared, encode_weights(frozen))
    write_bytes(folder.weights, encode_weights(weights, metadata))
    card, config, images = task.card(), task.config, task.data.images_by_split()
    if task.hardware.relaxed:
        card["tf32"] = True
    card["scoring"] = Scoring(
        test=scored_digest(task.data),
        batch_size=config.train.batch_size,
        threads=task.hardware.threads,
        seed=config.seed,
    )
    if images:
        card["seen"] = digest(task.data.fingerprint())
        if not folder.in_study:
            write_bytes(folder.seen, encode_seen(images))
        elif not (shared := folder.shared_seen(card["seen"])).is_file():
            write_bytes(shared, encode_seen(images))
    write_json(folder.card, {"format": FORMAT, "task": config.task, **card})


@torch.no_grad()
def save_evidence(task: Task, stack: Stack, context: Context, test: Scores | None, folder: RunFolder) -> None:
    """What verdicts and the report need of this run, so that they need no data."""
    pictures = task.pictures()
    for method in stack.methods:
        pictures |= method.pictures(context)
    save_pictures(pictures, folder.pictures)
    if test and test.predictions:
        write_bytes(folder.predictions, test.predictions.to_parquet())
