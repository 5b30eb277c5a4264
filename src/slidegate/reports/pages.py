"""HTML pages that load nothing from elsewhere and run no script."""

import re
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

_TEMPLATES = Environment(
    loader=FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_FOREIGN_ASSETS = re.compile(r"<(script|style|footer)\b.*?</\1>|<(link|img)\b[^>]*>", re.DOTALL)


def render(template: str, **values: object) -> str:
    return _TEMPLATES.get_template(template).render(values)


def self_contained(page: str) -> str:
    """Give a Data Docs page our head in place of the assets that it loads from other hosts."""
    return _FOREIGN_ASSETS.sub("", page).replace("<head>", "<head>" + render("head.html"), 1)
