"""Text files, as editors and Excel save them."""

from pathlib import Path

from charset_normalizer import from_bytes

from trainables.data.intake import intake
from trainables.errors import InputError

# Among all code pages, a few accents would be too little to go by.
ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def read_bytes(path: Path) -> bytes:
    try:
        return intake().read(path)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None


def read_text(path: Path) -> str:
    readings = from_bytes(read_bytes(path), cp_isolation=ENCODINGS, threshold=float("inf"), preemptive_behaviour=False)
    if not readings:
        raise InputError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")
    return str(min(readings, key=lambda reading: ENCODINGS.index(reading.encoding)))


def read_lines(path: Path) -> list[str]:
    """A list with one entry on each line. Blank lines are passed over."""
    return [line.strip() for line in read_text(path).splitlines() if line.strip()]
