"""Loading an exported model."""

from pathlib import Path

from safetensors.torch import load_file

from trainables import plugins
from trainables.errors import InputError
from trainables.files import read_json
from trainables.outputs import MODEL_FORMAT
from trainables.results import RunFolder
from trainables.tasks import Predictor, task_named


def load_model(folder: str | Path, device: str = "cpu", code: Path | None = None) -> Predictor:
    """Load the model that `fairtrial export` or `fairtrial train` wrote to `folder`. Nothing is downloaded.

    A plug-in model runs the Python files beside it, or those in `code`.
    """
    files = RunFolder(Path(folder).expanduser())
    if not files.card.exists():
        raise InputError(f"{files.path} holds no {files.card.name}. Write one with `fairtrial export`.")
    card = read_json(files.card)
    if card["format"] > MODEL_FORMAT:
        raise InputError(f"{files.card} has format {card['format']}, which needs a newer fairtrial.")
    if plugins.is_plugin(card["task"]) or plugins.is_plugin(card["model"].get("name")):
        plugins.search_in([code or files.path.resolve()])
    predictor = task_named(card["task"]).predictor(card, device)
    predictor.model.load_state_dict(load_file(files.weights))
    return predictor
