"""What all figures share. Users' names are drawn as they are, never as mathematics."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import matplotlib
from matplotlib import font_manager
from matplotlib.figure import Figure

# Okabe and Ito's colours, which stay apart for colour-blind readers.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00")
GREY = "#7a828c"
CJK_FONTS = ("Noto Sans CJK SC", "Noto Sans CJK JP", "WenQuanYi Zen Hei", "PingFang SC", "Microsoft YaHei")
LONGEST_LABEL = 28
# Of a report's figures, in inches: a column of a paper, and about a phone's screen.
WIDTH = 5.2


@contextmanager
def styled() -> Iterator[None]:
    installed = {font.name for font in font_manager.fontManager.ttflist}
    style = {
        "font.family": ["DejaVu Sans", *(name for name in CJK_FONTS if name in installed), "sans-serif"],
        "font.size": 9,
        "text.parse_math": False,
        # Text stays text in an SVG, so the reader's fonts draw any script.
        "svg.fonttype": "none",
        # Many journals refuse the Type 3 fonts that Matplotlib embeds by default.
        "pdf.fonttype": 42,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.titlesize": 9.5,
        "axes.titlelocation": "left",
        "axes.axisbelow": True,
        "legend.frameon": False,
        "figure.constrained_layout.use": True,
    }
    with matplotlib.rc_context(style):  # type: ignore[arg-type]
        yield


def rendered(figure: Figure, kind: str) -> tuple[bytes, bool]:
    """The file's content, and whether all its text will be legible."""
    content = io.BytesIO()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        figure.savefig(content, format=kind, dpi=150)
    return content.getvalue(), kind == "svg" or not any("Glyph" in str(warning.message) for warning in caught)


def short(name: str, longest: int = LONGEST_LABEL) -> str:
    """For a tick or a legend. Control characters would break an SVG."""
    name = "".join(character if character.isprintable() else " " for character in name)
    return name if len(name) <= longest else f"{name[: longest // 2]}…{name[1 - longest // 2 :]}"
