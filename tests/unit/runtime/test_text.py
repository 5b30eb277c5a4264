import gzip
import random

import pytest

from slidegate.errors import InputError
from slidegate.runtime.text import decode

WESTERN = [
    *["0.25 µm", "Müller", "é", "Pitié-Salpêtrière", "2–3", "\u201cok\u201d", "O\u2019Neil", "±"],
    *["½", "São Paulo", "Größe", "×40", "ÄÖÜ", "€", "\u00a0", "P1", "-2", "coding: utf-16"],
]
ANY = [*WESTERN, "北京", "Москва", "−2", "≥5", "α"]


@pytest.mark.parametrize(
    ("encoding", "mark", "words"),
    [
        ("cp1252", "", WESTERN),
        ("utf-8", "", ANY),
        ("utf-8", "\ufeff", ANY),
        ("utf-16-le", "\ufeff", ANY),
        ("utf-16-be", "\ufeff", ANY),
    ],
)
def test_any_small_table_gives_its_text(encoding, mark, words):
    chance = random.Random(0)
    for _ in range(500):
        separator, width = chance.choice(",;\t"), chance.randint(1, 4)
        rows = [
            separator.join(chance.choices(words, k=width))
            for _ in range(chance.choice([1, 1, 2, 5, 50]))
        ]
        content = (mark + chance.choice(["\n", "\r\n", "\r"]).join(rows)).encode(encoding)
        assert decode(content, "t.csv") == "\n".join(rows)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_one_accent_at_the_end_of_a_large_table_is_read(encoding):
    text = "P1,H21-123,WT\n" * 800_000 + "Müller"
    assert decode(text.encode(encoding), "t.csv")[-9:] == "WT\nMüller"


@pytest.mark.parametrize(
    "content",
    [
        random.Random(0).randbytes(2000),
        gzip.compress(b"patient\nP1", mtime=0),
        b"II*\0\x08\0\0\0",
        "patient".encode("utf-16")[:-1],
        "patient".encode("utf-32"),
        "Zürich\n".encode("utf-8-sig") + "Müller".encode("cp1252"),
        "Müller\n".encode() + "Müller".encode("cp1252"),
    ],
    ids=["random", "gzip", "tiff", "cut short", "utf-32", "two encodings", "two, with no mark"],
)
def test_what_is_not_text_is_refused(content):
    with pytest.raises(InputError, match=r"t\.csv is not text"):
        decode(content, "t.csv")
