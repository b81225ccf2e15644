"""Files of weights, on a disk or on the Hugging Face hub."""

import argparse
import pickle
import re
from collections.abc import Collection
from functools import cache
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor, nn

from trainables.config import ModelSettings
from trainables.conventions import HUB_PREFIX
from trainables.errors import InputError, UnreachableError
from trainables.storage.location import locate
from trainables.storage.transfer import on_this_machine
from trainables.validation import existing_path

# Under which training scripts save the weights beside their other state.
WEIGHTS_KEYS = ("state_dict", "model", "model_state_dict", "model_state", "net")


def needs_download(settings: ModelSettings) -> bool:
    if settings.weights_to_load:
        return settings.weights_to_load.startswith(HUB_PREFIX)
    return settings.uses_published_weights


def weights_file(weights: str) -> Path:
    """A path, an S3 address, or `hf-hub:owner/repository` with an optional `/file` after it."""
    if not weights.startswith(HUB_PREFIX):
        return existing_path(on_this_machine(locate(weights), "model.weights"), "model.weights")
    return _hub_file(weights)


@cache
def _hub_file(weights: str) -> Path:
    from huggingface_hub import hf_hub_download

    parts = weights.removeprefix(HUB_PREFIX).split("/")
    try:
        return Path(hf_hub_download("/".join(parts[:2]), "/".join(parts[2:]) or "model.safetensors"))
    except (OSError, ValueError) as error:
        raise UnreachableError(f"model.weights: cannot fetch {weights}: {str(error).splitlines()[0]}") from None


def load_weights(model: nn.Module, weights: str, heads: Collection[str]) -> None:
    """Every tensor must match by name and shape, apart from the classifier, which is always trained afresh."""

    def body(state: dict[str, Tensor]) -> dict[str, Tensor]:
        prefixes = tuple(f"{head}." for head in heads)
        return {
            name: tensor
            for name, tensor in state.items()
            if not name.startswith(prefixes) and not name.endswith("num_batches_tracked")
        }

    stored = _read(weights_file(weights))
    for published, replacement in getattr(model, "published_names", {}).items():
        stored = {re.sub(published, replacement, name): tensor for name, tensor in stored.items()}
    stored, wanted = body(stored), body(model.state_dict())
    problems = [
        *(f"it lacks {name}" for name in wanted if name not in stored),
        *(f"the model has no {name}" for name in stored if name not in wanted),
        *(
            f"{name} has shape {tuple(stored[name].shape)}, not {tuple(tensor.shape)}"
            for name, tensor in wanted.items()
            if name in stored and stored[name].shape != tensor.shape
        ),
    ]
    if problems:
        raise InputError(f"model.weights: {weights} does not fit the model: {problems[0]} ({len(problems)} in all).")
    model.load_state_dict(stored, strict=False)


def encode_weights(weights: dict[str, Tensor], metadata: dict[str, str] | None = None) -> bytes:
    # Safetensors refuses tensors that share memory, as tied weights do.
    return save({name: tensor.cpu().contiguous().clone() for name, tensor in weights.items()}, metadata)


def _read(path: Path) -> dict[str, Tensor]:
    try:
        # Training scripts often save their command line beside the weights.
        with torch.serialization.safe_globals([argparse.Namespace]):
            state = load_file(path) if path.suffix == ".safetensors" else torch.load(path, "cpu", weights_only=True)
    except (SafetensorError, pickle.UnpicklingError, RuntimeError, EOFError, OSError, KeyError, IndexError):
        state = None
    if isinstance(state, dict):
        state = next((state[key] for key in WEIGHTS_KEYS if isinstance(state.get(key), dict)), state)
    if not isinstance(state, dict) or not all(isinstance(tensor, Tensor) for tensor in state.values()):
        raise InputError(
            f"model.weights: {path} is neither a safetensors file nor a PyTorch file of plain tensors, "
            f"by themselves or under one of {', '.join(WEIGHTS_KEYS)}."
        )
    return {re.sub(r"^(module\.|_orig_mod\.)*(backbone\.)?", "", name): tensor for name, tensor in state.items()}
