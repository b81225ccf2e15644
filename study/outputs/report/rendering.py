"""What all pages share. Each is one file that opens offline."""

import base64
from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from study.console import describe_point


def render(template: str, **content: Any) -> str:
    return _templates().get_template(f"{template}.html.jinja").render(content)


def data_url(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def listed(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


@cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"image": _embedded, "point": describe_point}
    return templates


def _embedded(figure: Any) -> str:
    # A page without figures need not wait for Matplotlib.
    from study.outputs.plotting import rendered

    return data_url("svg+xml", rendered(figure, "svg")[0])
