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
# Its assets are on other hosts, and its links lead to pages that only a whole site has.
_FOREIGN = re.compile(r"<(script|style|footer)\b.*?</\1>|</?(link|img|a)\b[^>]*>", re.DOTALL)
_DATA_DOCS_STYLE = """<style>
  h5, h6 { font-size: 1rem; margin: 1.4rem 0 0; }
  .collapse, p:has(+ .collapse) { display: none; }
</style>"""


def render(template: str, **values: object) -> str:
    return _TEMPLATES.get_template(template).render(values)


def self_contained(page: str) -> str:
    """Give a Data Docs page our head in place of the assets that it loads from other hosts."""
    head = "<head>" + render("head.html") + _DATA_DOCS_STYLE
    return _FOREIGN.sub("", page).replace("<head>", head, 1)
