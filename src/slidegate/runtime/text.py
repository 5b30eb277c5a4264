"""Turns the bytes of a file that a user saved into text."""

import re

import charset_normalizer

from slidegate.errors import InputError

# A zero byte in the first line, or the byte order mark of a file that is only partly UTF-8.
_NOT_TEXT = re.compile(r"[^\r\n\0]*+\0|\xef\xbb\xbf")
# The UTF-8 for an accented Latin letter. Read as Windows-1252, it would turn one id into two.
_UTF_8_LETTER = re.compile(rb"\xc3[\x80-\xbf]")


def decode(content: bytes, name: str) -> str:
    """Return the text of a UTF-8, UTF-16 or Windows-1252 file, with "\\n" ending each line."""
    # With no sample to judge (chunk_size=0), the library takes the first encoding that fits every
    # byte. Judged by how much it looks like prose, a short table is often refused or misread.
    match = charset_normalizer.from_bytes(
        content,
        cp_isolation=["utf_8", "utf_16", "cp1252"],
        steps=1,
        chunk_size=0,
        preemptive_behaviour=False,
    ).best()
    is_mixed = match and match.encoding == "cp1252" and _UTF_8_LETTER.search(content)
    if match is None or is_mixed or _NOT_TEXT.match(text := str(match)):
        raise InputError(
            f"{name} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8 (in Excel: "
            "CSV UTF-8, or a workbook whose name ends in .xlsx)."
        )
    return text.replace("\r\n", "\n").replace("\r", "\n")
