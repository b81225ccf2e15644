"""What decides a run's result, as a hash. Files count by their content, wherever they lie."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path

from trainables.models.weights import weights_file
from trainables.run.resolved import ResolvedConfig
from trainables.storage.files import Stamp, digest, file_digest, stamp_of


def run_key(config: ResolvedConfig, inputs: Mapping[str, object]) -> str:
    """`inputs` are whatever else the result depends on, such as the data's fingerprint."""
    values = config.model_dump()
    if (weights := config.model.get("weights")) and config.model.get("pretrained") is not False:
        values["model"]["weights"] = weights_digest(weights)
    # The methods' order matters, and a digest sorts keys.
    return digest([values, list(config.regularizers), dict(inputs)])


def weights_digest(weights: str) -> str:
    file = weights_file(weights)
    return _digest_of_version(file, stamp_of(file))


@cache
def _digest_of_version(path: Path, stamp: Stamp) -> str:
    return file_digest(path)
