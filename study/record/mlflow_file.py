"""A study's own MLflow store, as an SQLite file."""

import sqlite3
from contextlib import closing
from pathlib import Path

from trainables.storage.location import Location

# Identifies the study's experiment and runs, whatever a user renames them to.
ID_TAG = "fairtrial.id"


def relocate_artifacts(store: Path, artifacts: Location) -> None:
    """MLflow stores absolute addresses and has no call to change them, so a moved study would lose its artifacts."""
    with closing(sqlite3.connect(store, timeout=60)) as opened, opened:
        of_study = "experiment_id IN (SELECT experiment_id FROM experiment_tags WHERE key = :tag)"
        values = {"root": artifacts.as_uri() if isinstance(artifacts, Path) else str(artifacts), "tag": ID_TAG}
        opened.execute(f"UPDATE experiments SET artifact_location = :root WHERE {of_study}", values)
        opened.execute(
            f"UPDATE runs SET artifact_uri = :root || '/' || run_uuid || '/artifacts' WHERE {of_study}", values
        )
        models = ":root || '/models/' || model_id || '/artifacts'"
        opened.execute(f"UPDATE logged_models SET artifact_location = {models} WHERE {of_study}", values)


def experiment_id(store: Path, tag: str = ID_TAG) -> int | None:
    """Of the experiment that has this tag."""
    with closing(sqlite3.connect(store, timeout=60)) as opened:
        found = opened.execute("SELECT experiment_id FROM experiment_tags WHERE key = ?", [tag]).fetchone()
    return found and found[0]
