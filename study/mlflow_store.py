"""Keeping a study's MLflow store in step with where its folder is."""

import sqlite3
from contextlib import closing

from study.folders import StudyFolder

# Identifies the study's experiment and runs, whatever a user renames them to.
ID_TAG = "fairtrial.id"


def relocate_artifacts(folder: StudyFolder) -> None:
    """MLflow stores absolute addresses and has no call to change them, so a moved study would lose its artifacts."""
    if not folder.mlflow.exists():
        return
    with closing(sqlite3.connect(folder.mlflow, timeout=60)) as store, store:
        # A store that was cut off while it was being made has nothing to move.
        if not store.execute("SELECT 1 FROM sqlite_master WHERE name = 'experiment_tags'").fetchone():
            return
        own = "experiment_id IN (SELECT experiment_id FROM experiment_tags WHERE key = :tag)"
        values = {"root": folder.artifacts.as_uri(), "tag": ID_TAG}
        store.execute(f"UPDATE experiments SET artifact_location = :root WHERE {own}", values)
        store.execute(f"UPDATE runs SET artifact_uri = :root || '/' || run_uuid || '/artifacts' WHERE {own}", values)


def experiment_id(folder: StudyFolder) -> int:
    with closing(sqlite3.connect(folder.mlflow, timeout=60)) as store:
        return store.execute("SELECT experiment_id FROM experiment_tags WHERE key = ?", [ID_TAG]).fetchone()[0]
