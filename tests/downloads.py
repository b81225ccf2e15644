"""Small data sets in the shapes that downloads have, and reading them as a new user would."""

import io

import numpy as np
import pandas

from study.commands.init.command import init_study
from study.console import make_console
from study.spec.design import make_design
from study.spec.study_file import load_study_file
from tests.helpers import noise, save_image
from trainables.tasks import load_data


def photos(folder, names, first=0):
    for number, name in enumerate(names, first):
        save_image(folder / name, noise(number, 8, 8))


def write_table(path, /, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pandas.DataFrame(columns).to_csv(path, index=False)
    return path


def listed(folder, rows=60, **columns):
    """A table with a path for each row. A list that is too short repeats."""
    photos(folder / "images", names := [f"{row}.png" for row in range(rows)])
    return write_table(
        folder / "list.csv", path=names, **{key: np.resize(cells, rows) for key, cells in columns.items()}
    )


def by_init(path, *overrides):
    """The study file that `init` writes, and its data."""
    to = path.parent / f"{path.name}.yaml"
    to.unlink(missing_ok=True)
    init_study(path, to, overrides, make_console(io.StringIO()))
    file = load_study_file(to)
    return file, load_data(make_design(file).base_config)


def totals(data):
    """By class, over all splits."""
    return dict(zip(data.classes, sum(map(data.counts, data.splits)).tolist(), strict=True))


def sizes(data):
    return list(data.describe().sizes.values())


def said(data):
    return "\n".join(data.describe().notes)
