"""The files that a complete run leaves beside its result."""

import torch
from safetensors.torch import save as encode_tensors

from trainables.pictures import save_pictures
from trainables.regularizers import Context, Stack
from trainables.storage.files import write_bytes, write_json
from trainables.storage.migration import FORMAT
from trainables.storage.run_folder import RunFolder
from trainables.tasks import Scores, Task


def save_model(task: Task, folder: RunFolder) -> None:
    weights = {name: tensor.cpu().contiguous().clone() for name, tensor in task.model.state_dict().items()}
    write_bytes(folder.weights, encode_tensors(weights))
    write_json(folder.card, {"format": FORMAT, "task": task.config.task, **task.card()})


@torch.no_grad()
def save_evidence(task: Task, stack: Stack, context: Context, test: Scores | None, folder: RunFolder) -> None:
    """What verdicts and the report need of this run, so that they need no data."""
    pictures = task.pictures()
    for method in stack.methods:
        pictures |= method.pictures(context)
    save_pictures(pictures, folder.pictures)
    if test and test.predictions:
        write_bytes(folder.predictions, test.predictions.to_parquet())
