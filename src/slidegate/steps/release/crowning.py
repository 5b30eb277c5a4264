"""Moves the alias `champion`, together with its record.

MLflow cannot change an alias and tags at once. So the whole change is written down first, then the
alias moves, and only then do the tags say that it has. Whoever comes after a kill finishes that.
"""

import getpass
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

from pydantic import ValidationError

from slidegate.backends.mlflow.store import Store
from slidegate.backends.mlflow.tracked import (
    CHAMPIONS,
    REPLACED,
    ROLLED_BACK,
    UNFINISHED,
    Tracked,
    Version,
)
from slidegate.steps.release.descriptions import mark_if_forced
from slidegate.study.base import Section

# MLflow's tags hold 5,000 characters.
_MOST_UNDONE = 300


class Change(Section):
    succession: list[int]
    """The new champion, then those before it."""
    tags: dict[int, dict[str, str]]
    """By version. An empty value deletes its tag."""


@contextmanager
def changing_champion(store: Store) -> Iterator[Callable[[Change], None]]:
    """Lock the registry, and yield the way to make a change."""
    with store.registry.locked() as crown:

        def make(change: Change) -> None:
            store.registry.tag_model(UNFINISHED, change.model_dump_json())
            crown(change.succession[0])
            _finish(store)

        _finish(store)
        yield make


def promotion(chosen: Version, tracked: Tracked, reason: str, overridden: str) -> Change:
    """Describe a promotion. With an objection that was `overridden`, it is a forced one."""
    replaced = str(tracked.champion.number) if tracked.champion else ""
    why = f"{reason} (Overridden: {overridden})" if overridden else reason
    event = ("forced" if overridden else "promoted") + f" in place of {replaced}" * bool(replaced)
    twins = tracked.versions_of(tracked.model_of(chosen))
    tags = {twin.number: {ROLLED_BACK: ""} for twin in (*twins, chosen)}
    tags[chosen.number] |= {REPLACED: replaced, "forced": why * bool(overridden)}
    tags[chosen.number] |= _event(event + f": {why}" * bool(why))
    return Change(succession=[chosen.number, *tracked.succession()[:_MOST_UNDONE]], tags=tags)


def undoing(succession: list[int], undone: int) -> Change:
    """Describe a rollback from the version `undone` to the first of the `succession`."""
    restored = succession[0]
    tags = {
        undone: {ROLLED_BACK: "true"} | _event(f"rolled back to {restored}"),
        restored: {ROLLED_BACK: ""} | _event(f"restored in place of {undone}"),
    }
    return Change(succession=succession, tags=tags)


def _finish(store: Store) -> None:
    """Record the change that was begun if the alias has moved, and forget it if not."""
    registry = store.registry
    if not (begun := registry.model_tags().get(UNFINISHED)):
        return
    with suppress(ValidationError):  # A person may have edited the tag.
        change, tracked = Change.model_validate_json(begun), store.tracked()
        if (champion := tracked.champion) and champion.number == change.succession[0]:
            for number in filter(tracked.version, change.tags):
                registry.tag(number, change.tags[number])
            registry.tag_model(CHAMPIONS, " ".join(map(str, change.succession)))
            mark_if_forced(store, registry.champion() or champion)
    registry.tag_model(UNFINISHED, "")


def _event(what: str) -> dict[str, str]:
    user = os.environ.get("MLFLOW_TRACKING_USERNAME") or getpass.getuser()
    return {f"history.{datetime.now(UTC):%Y%m%dT%H%M%S.%fZ}": f"{user}: {what}"}
