"""Loading an exported model."""

from pathlib import Path

from safetensors import SafetensorError

from trainables import plugins
from trainables.errors import InputError
from trainables.storage.files import read_json
from trainables.storage.location import Location, locate
from trainables.storage.migration import migrate_card
from trainables.storage.run_folder import RunFolder
from trainables.storage.transfer import on_this_machine
from trainables.tasks import Predictor, task_named


def load_model(folder: str | Location, device: str = "cpu", code: Path | None = None) -> Predictor:
    """Load the model that `fairtrial export` or `fairtrial train` wrote to `folder`. Nothing is downloaded.

    A plug-in model runs the Python files beside it, or those in `code`.
    """
    files = RunFolder(locate(str(folder)))
    if not files.card.exists():
        raise InputError(f"{files.path} holds no {files.card.name}. Write one with `fairtrial export`.")
    card = migrate_card(read_json(files.card), files.card)
    if plugins.is_plugin(card["task"]) or plugins.is_plugin(card["model"].get("name")):
        plugins.search_in([code or on_this_machine(files.path, "the model")])
    predictor = task_named(card["task"]).predictor(card, device)
    try:
        predictor.model.load_state_dict(files.read_weights())
    except (RuntimeError, ValueError, SafetensorError):
        raise InputError(f"{files.weights} is damaged, or is not the model that {files.card.name} describes.") from None
    return predictor
