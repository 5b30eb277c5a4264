"""What a file's name says that it shows: which stain, or a picture that is no slide."""

import re
from dataclasses import dataclass
from functools import lru_cache
from pathlib import PurePosixPath
from unicodedata import normalize

from slidegate.cohorts.matching import slide_id_of
from slidegate.slides.formats import PICTURE_SUFFIXES

HE = "H&E"
# Each stain's spellings, in lower case. A space stands for a space, a hyphen, a _ or nothing.
_SPELLINGS = {
    HE: r"h (?:&|and|n|\+|u)? e|hes|hps|ha?ematoxylin(?: eosin)?",
    "Ki-67": r"ki 67|mib 1",
    "HER2": r"her 2(?: neu)?|c? erbb 2",
    "IDH": r"idh(?: [12])?(?: r132h)?|r132h",
    "PR": r"pr|pgr",
    "p53": r"t?p53",
    "trichrome": r"(?:masson s? )?trichrome?|masson",
}
_OTHER_STAINS = [
    *["er", "gfap", "atrx", "olig 2", "neun", "nestin", "ema", "s 100", "sox 1[01]", "braf"],
    *["h3 k27m", "h3 k27me3", "phh3", "mgmt", "mtap", "egfr", "alk", "ros 1", "pd l1", "pd 1"],
    *[r"cd \d{1,3}[a-z]?", r"ck \d{1,2}", "pan ck", "ae1 ae3", "p16", "p40", "p63", "ttf 1"],
    *["napsin", "cdx 2", "gata 3", "pax [58]", "wt 1", "bcl [26]", "foxp3", "ini 1", "amacr"],
    *["mlh 1", "msh [26]", "pms 2", "hmb 45", "melan a", "sma", "desmin", "vim(?:entin)?"],
    *["syn(?:aptophysin)?", "chromogranin", "lmp 1", "eber", "pas", "giemsa", "gomori", "grocott"],
    *["gms", "evg", "reticulin", "congo", "alcian", "perls", "sirius", "ziehl", "lfb", "jones"],
]
_METHODS = "ihc|ish|fish|cish|dab"
_LETTER = r"[^\W\d_]"


def _as_word(spelling: str) -> str:
    # A block's number may touch a name that ends in a letter, as in HE2.
    return rf"(?<!{_LETTER})(?:{spelling.replace(' ', '[-_ ]?')})(?!{_LETTER}|(?<=\d)\d)"


_STAINS = {name: re.compile(_as_word(s), re.IGNORECASE) for name, s in _SPELLINGS.items()}
_OTHER_STAIN = re.compile(_as_word("|".join(_OTHER_STAINS)), re.IGNORECASE)
_METHOD = re.compile(_as_word(_METHODS), re.IGNORECASE)
_PICTURE = re.compile(
    _as_word(
        "(?:slide )?(?:label|macro|thumb(?:nail)?|overview|preview|barcode|mask|heat map|snapshot)"
        "(?: image)?s?"
    ),
    re.IGNORECASE,
)
_PLAIN_WORDS = re.compile(
    "block|slide|section|level|part|(?:re)?(?:scan|cut)|deeper|copy|new|old|repeat|frozen|ffpe|"
    "tumou?r|biopsy|resection|primary|left|right|top|bottom|margin|scene|region|default|extended|"
    "(?:dx|ts|ms|bs)[a-z]|[a-f]+"  # TCGA's kinds of section, and the letters in a UUID.
)


@dataclass(frozen=True)
class Description:
    """What a file's name says about its content."""

    stain: str
    """The stain that the name gives, or "" if it gives none that we know."""
    spelling: str
    """The stain as the name spells it."""
    is_picture: bool
    """Whether it is named as a label, an overview or the like."""
    words: frozenset[str]
    """The words of the name that could be a stain unknown to us."""


def describe(path: str, ids: list[str], *, by_folder: bool) -> Description:
    """Read a file's name, apart from the `ids` in it. With `by_folder`, read its folders too."""
    file = PurePosixPath(normalize("NFKC", path))
    name = slide_id_of(file.name)
    for text in filter(None, ids):
        if (start := name.lower().find(text.lower())) >= 0:
            name = f"{name[:start]} {name[start + len(text) :]}"
    folders = [folder for folder in reversed(file.parts[:-1]) if folder not in ids]
    stains = map(_stain_in, [name, *folders] if by_folder else [name])
    stain, spelling = next((found for found in stains if found[0]), ("", ""))
    suffix = file.suffix.lower()
    is_picture = bool(_PICTURE.search(name)) or (
        by_folder and suffix in PICTURE_SUFFIXES and any(map(_PICTURE.fullmatch, folders))
    )
    words = re.findall(f"{_LETTER}{{3,}}", name.lower())
    unknown = frozenset(word for word in words if not _PLAIN_WORDS.fullmatch(word))
    return Description(stain, spelling, is_picture, unknown)


@lru_cache(maxsize=4096)
def _stain_in(text: str) -> tuple[str, str]:
    """H&E comes first: beside it, a marker's name gives the diagnosis and not the stain."""
    for name, pattern in _STAINS.items():
        if found := pattern.search(text):
            return name, found[0]
    if found := _OTHER_STAIN.search(text) or _METHOD.search(text):
        return re.sub("[-_ ]", "", found[0]).upper(), found[0]
    return "", ""
