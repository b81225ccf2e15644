"""An exported model behind MLflow's `pyfunc` interface, which names this module as its loader."""

import io
from typing import Any

import numpy as np
from PIL import Image

from trainables.pictures import png_bytes
from trainables.predict import load_model
from trainables.tasks import Predictor


class TableModel:
    """Takes a table with the predictor's `input_column`. An image is a file's bytes."""

    def __init__(self, predictor: Predictor) -> None:
        self.predictor = predictor

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> Any:
        import pandas

        inputs = model_input[self.predictor.input_column].tolist()
        if self.predictor.takes_images:
            inputs = [Image.open(io.BytesIO(content)) for content in inputs]
        columns = self.predictor.answers(inputs)
        return pandas.DataFrame({name: [_cell(value) for value in values] for name, values in columns.items()})


def _cell(value: Any) -> Any:
    return png_bytes(value) if isinstance(value, np.ndarray) else value


def _load_pyfunc(folder: str) -> TableModel:
    return TableModel(load_model(folder))
