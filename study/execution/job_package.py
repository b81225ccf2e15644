"""What a submitted study takes with it: fairtrial itself, the study file and its plug-ins."""

import shutil
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

from study.spec.study_file import StudyFile
from study.spec.yaml_io import dump_yaml
from trainables import plugins
from trainables.storage.files import write_files, write_text

STUDY_FILE = "submitted/study.yaml"


def pack(file: StudyFile, working_dir: Path) -> None:
    """Fill `working_dir`, which becomes the job's working folder. Nothing else of the user's is sent."""
    for package in plugins.FAIRTRIAL_PACKAGES:
        source = import_module(package).__path__[0]
        shutil.copytree(source, working_dir / package, ignore=shutil.ignore_patterns("__pycache__"))
    # So that the record names this version, and not one that the cluster has installed.
    metadata = f"Metadata-Version: 2.1\nName: fairtrial\nVersion: {version('fairtrial')}\n"
    write_text(working_dir / "fairtrial.dist-info" / "METADATA", metadata)
    write_text(working_dir / STUDY_FILE, dump_yaml(file.model_dump(mode="json", exclude_defaults=True)))
    for key, name in file.plugin_names():
        plugins.load(name, key)
    write_files(
        (working_dir / STUDY_FILE).parent, {name: path.read_bytes() for name, path in plugins.used_files().items()}
    )
