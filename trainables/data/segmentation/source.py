"""What a reader returns, and the settings that it reads by."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field, PositiveInt

from trainables.config import HoldOutSettings

# What a mask holds for a class: a number, or a colour written as "red,green,blue".
Value = int | str


def colour_value(red: int, green: int, blue: int) -> str:
    return f"{red},{green},{blue}"


def _parse_value(written: Any) -> Value:
    if isinstance(written, int) and not isinstance(written, bool) and 0 <= written < 2**16:
        return written
    if isinstance(written, str) and re.fullmatch(r"#[0-9a-fA-F]{6}", written):
        return colour_value(*bytes.fromhex(written[1:]))
    parts = written if isinstance(written, list | tuple) else re.split(r"[,\s]+", str(written).strip())
    if len(parts) != 3 or not all(str(part).isdecimal() and int(part) < 256 for part in parts):
        raise ValueError(f"expected a mask's value, or a colour such as '128,64,0', got {written!r}.")
    return colour_value(*map(int, parts))


def _parse_void(written: Any) -> Any:
    if isinstance(written, list | tuple):
        return tuple(map(_parse_value, written))
    return None if written is None else _parse_value(written)


def _parse_classes(written: Any) -> Any:
    return {name: _parse_value(value) for name, value in written.items()} if isinstance(written, dict) else written


class SegmentationDataSettings(HoldOutSettings):
    # The names in the order of their values, or each with its value.
    classes: Annotated[
        tuple[str, ...] | dict[str, Value] | None,
        BeforeValidator(_parse_classes, list[str] | dict[str, Value | list[int]] | None),
    ] = None
    void: Annotated[Value | tuple[Value, ...] | None, BeforeValidator(_parse_void)] = 255
    # What a mask's name has after its image's.
    mask_suffix: Annotated[str, Field(min_length=1)] | None = None
    # The name of the folders that hold the masks.
    mask_folder: str | None = None
    # For soft-edged masks: the grey value from which a pixel is foreground.
    threshold: Annotated[int, Field(ge=1, le=255)] | None = None
    # What stands for a class where the masks' palettes differ.
    palette: Literal["indices", "colours"] | None = None
    # The long and the short side. Each image is scaled until it just fits them.
    fit_within: tuple[PositiveInt, PositiveInt] | None = None

    read_by: ClassVar = dict.fromkeys(
        ("classes", "void", "mask_suffix", "mask_folder", "threshold", "palette"), ("folder",)
    )

    @property
    def void_values(self) -> set[Value]:
        return set() if self.void is None else set(self.void) if isinstance(self.void, tuple) else {self.void}


@dataclass(frozen=True)
class Layout:
    # By split: each image with its mask.
    pairs: dict[str, list[tuple[Path, Path]]]
    # The name for each mask value. None leaves the classes to be found in the training masks.
    names: dict[Value, str] | None
    void: set[Value]
    notes: list[str]
    # Whether `names` were a plain list, which may as well start at 1.
    listed: bool = False
