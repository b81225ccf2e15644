"""Images without labels, such as a reference set."""

from pathlib import Path

from trainables.data.files.listing import image_files
from trainables.data.images import ImageList
from trainables.data.tables.parquet import parquet_images
from trainables.errors import InputError
from trainables.validation import existing_path


def read_unlabelled(path: Path | None, key: str, image_column: str | None) -> ImageList:
    """All the images of a Parquet file, of a folder of those, or of a folder of image files."""
    path = existing_path(path, key)
    tables = [path] if path.is_file() else sorted(path.rglob("[!.]*.parquet"))
    if tables:
        images = ImageList(ref for table in tables for ref in parquet_images(table, image_column))
    else:
        images = ImageList.of_files(image_files(path))
    if not images:
        raise InputError(f"{key}: {path} holds no image.")
    return images
