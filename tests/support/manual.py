"""What the README and the pages under docs/ tell users to type."""

import re
import shlex
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(language, pages=PAGES):
    pattern = re.compile(rf"^ *```{language}\n(.*?)^ *```", re.DOTALL | re.MULTILINE)
    return [textwrap.dedent(block) for page in pages for block in pattern.findall(page.read_text())]


def commands():
    """Each different `slidegate` command, without that word, in the manual's order."""
    lines = (line for block in blocks("sh") for line in block.splitlines())
    found = (re.search(r"(?:^|\.sif )slidegate (.*)", line) for line in lines)
    return list(dict.fromkeys(shlex.join(shlex.split(f[1], comments=True)) for f in found if f))
