"""What decides a run's result, as a hash. Files count by their content, wherever they lie."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path

from trainables.config import RunConfig
from trainables.data.remembering import hash_once
from trainables.models.weights import weights_file
from trainables.run.resolved import ResolvedConfig
from trainables.storage.files import Stamp, digest, stamp_of

MODEL_FILES = ("*.safetensors", "*.bin", "*config.json", "model.json")


def run_key(config: ResolvedConfig, inputs: Mapping[str, object]) -> str:
    """`inputs` are whatever else the result depends on, such as the data's fingerprint."""
    values = config.model_dump()
    if (weights := config.model.get("weights")) and config.model.get("pretrained") is not False:
        values["model"]["weights"] = weights_digest(weights)
    # Only where there are any, so that other runs keep their keys.
    folders = [found] if (found := folders_digest(config)) else []
    # The methods' order matters, and a digest sorts keys.
    return digest([values, list(config.regularizers), dict(inputs), *folders])


def folders_digest(config: RunConfig | ResolvedConfig) -> str | None:
    """Of the models that a run reads from folders: its own, and a method's teacher."""
    names = [dict(config.model).get("name"), *(dict(each).get("teacher") for each in config.regularizers.values())]
    folders = [Path(name) for name in names if isinstance(name, str) and Path(name).is_absolute()]
    files = [file for folder in folders for pattern in MODEL_FILES for file in sorted(folder.glob(pattern))]
    return digest([_digest_of_version(file, stamp_of(file)) for file in files]) if files else None


def weights_digest(weights: str) -> str:
    file = weights_file(weights)
    return _digest_of_version(file, stamp_of(file))


@cache
def _digest_of_version(path: Path, stamp: Stamp) -> str:
    return hash_once(path).hex()[:16]
