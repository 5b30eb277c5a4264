"""A version's description: the top of its model card, and whatever people have added to it."""

from itertools import accumulate

from slidegate.backends.mlflow.store import Store
from slidegate.backends.mlflow.tracked import Version
from slidegate.reports.model_card import top_of
from slidegate.runtime.files import key_of

MODEL_CARD = "model-card.md"
_LONGEST = 5000
# The hashes of the lines that we wrote. A version's page leaves out tags that start like this.
_OUR_LINES = "mlflow.slidegate.description"
_FORCED = "**Promoted by force.** The tag `forced` gives the reason."
_SEE_CARD = f"Cohorts, metrics and subgroups are in `{MODEL_CARD}`, among the model's files."


def describe(store: Store, version: Version, card: str) -> None:
    """Replace the lines that Slidegate wrote before. All others are a person's notes, and stay."""
    earlier = version.tags.get(_OUR_LINES, "").split()
    if not earlier and version.description:  # Release 0.1.0 copied the card that the model holds.
        old = store.text_of_model(version.source, MODEL_CARD)
        earlier = list(
            map(_hashed, [*old.partition("\n## Data")[0].splitlines(), _FORCED, _SEE_CARD])
        )
    lines = version.description.splitlines()
    notes = "\n".join(
        line for line in lines if not line.strip() or _hashed(line) not in earlier
    ).strip()

    ours = [_FORCED, ""] * ("forced" in version.tags) + top_of(card).splitlines()
    room = _LONGEST - len(notes) - len(_SEE_CARD) - 4
    ends = accumulate(len(line) + 1 for line in ours)
    ours = [line for line, end in zip(ours, ends, strict=True) if end <= room]
    ours += ["", _SEE_CARD] * (room >= 0)
    hashes = list(dict.fromkeys(map(_hashed, [*ours, _FORCED])))
    # Both sets count for a moment, so that a kill leaves none of our lines looking like a note.
    store.registry.tag(version.number, {_OUR_LINES: " ".join(dict.fromkeys(earlier + hashes))})
    store.registry.describe(version.number, "\n".join([*ours, "", notes]).strip())
    store.registry.tag(version.number, {_OUR_LINES: " ".join(hashes)})


def mark_if_forced(store: Store, version: Version) -> None:
    """Make the first line of the description agree with the tag `forced`."""
    text = version.description.removeprefix(_FORCED).lstrip()
    if "forced" in version.tags and len(marked := f"{_FORCED}\n\n{text}") <= _LONGEST:
        text = marked
    if text != version.description:
        store.registry.describe(version.number, text)


def _hashed(line: str) -> str:
    return key_of(line.strip())[:6]
