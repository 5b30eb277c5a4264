"""A registered model in MLflow: its versions, and which of them is the champion."""

import json
import random
import re
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from mlflow.exceptions import MlflowException

from slidegate.backends.mlflow.tracked import Version
from slidegate.errors import InputError, SlidegateError

CHAMPION = "champion"
DISCLAIMER = "For research use, not for diagnosis."
_FLAG = "lock."
_SECONDS_UNTIL_ABANDONED = 60
_VERSIONS = "mlflow.modelVersions"


class Registry:
    def __init__(self, client: Any, name: str) -> None:
        self._client, self.name = client, name
        self._is_created = False

    def uri(self, number: int) -> str:
        return f"models:/{self.name}/{number}"

    def versions(self) -> list[Version]:
        """Newest first."""
        found = self._client.search_model_versions(f"name = '{self.name}'")
        versions = [
            Version(
                number=v.version,
                run_id=v.run_id or "",
                source=_stored_model(v.source),
                tags=v.tags,
                description=v.description or "",
            )
            for v in found
        ]
        return sorted(versions, key=lambda version: -version.number)

    def champion(self) -> Version | None:
        return self.state()[1]

    def state(self) -> tuple[list[Version], Version | None, dict[str, str]]:
        """Return the versions, the champion among them, and the registered model's tags."""
        if not self._exists():
            return [], None, {}
        model, versions = self._client.get_registered_model(self.name), self.versions()
        number = int(model.aliases.get(CHAMPION, 0))
        return versions, next((v for v in versions if v.number == number), None), dict(model.tags)

    def champion_uri(self) -> str:
        if (champion := self.champion()) is None:
            raise InputError(f"'{self.name}' has no champion yet. Promote one, or name a model.")
        return self.uri(champion.number)

    def register(self, model_uri: str, run_id: str, tags: Mapping[str, str]) -> int:
        self._create()
        model_id = model_uri.removeprefix("models:/")
        created = self._client.create_model_version(
            self.name, model_uri, run_id, dict(tags), model_id=model_id
        )
        # MLflow's page of the stored model reads this tag, and otherwise says "Not registered".
        listed = json.loads(self._client.get_logged_model(model_id).tags.get(_VERSIONS, "[]"))
        listed.append({"name": self.name, "version": created.version})
        self._client.set_logged_model_tags(model_id, {_VERSIONS: json.dumps(listed)})
        return int(created.version)

    def tag(self, number: int, tags: Mapping[str, str]) -> None:
        """Set a version's tags. An empty one is deleted, since MLflow shows it as a flag."""
        for key, value in tags.items():
            if value:
                self._client.set_model_version_tag(self.name, str(number), key, value)
            else:
                self._client.delete_model_version_tag(self.name, str(number), key)

    def model_tags(self) -> dict[str, str]:
        return dict(self._client.get_registered_model(self.name).tags) if self._exists() else {}

    def tag_model(self, key: str, value: str) -> None:
        """Set a tag of the registered model, or delete it if the value is empty."""
        if value:
            self._client.set_registered_model_tag(self.name, key, value)
        else:
            self._client.delete_registered_model_tag(self.name, key)

    def describe(self, number: int, text: str) -> None:
        self._client.update_model_version(self.name, str(number), text)

    @contextmanager
    def locked(self) -> Iterator[Callable[[int], None]]:
        """Keep every other Slidegate from changing the model. Yields the way to crown a version.

        MLflow has no locks. Each contender raises a flag of its own, then looks for others', and
        steps back if it sees one. Of two at once, the later to raise its flag sees the earlier's.
        """
        self._create()
        flag = _FLAG + uuid.uuid4().hex

        def crown(number: int) -> None:
            if flag not in self._flags():
                raise SlidegateError("MLflow was too slow, and another command took over. Retry.")
            self._client.set_registered_model_alias(self.name, CHAMPION, str(number))

        try:
            self._raise_alone(flag)
            yield crown
        finally:
            self._lower(flag)

    def _raise_alone(self, flag: str) -> None:
        seen: dict[str, float] = {}
        while True:
            self.tag_model(flag, "a promotion is under way")
            if not (others := self._flags() - {flag}):
                return
            self._lower(flag)
            # By our own clock, since machines disagree. A flag that stays so long was left behind.
            seen = {other: seen.get(other, time.monotonic()) for other in others}
            for other, since in seen.items():
                if time.monotonic() - since > _SECONDS_UNTIL_ABANDONED:
                    self._lower(other)
            time.sleep(random.uniform(0.05, 0.5))

    def _lower(self, flag: str) -> None:
        self.tag_model(flag, "")

    def _flags(self) -> set[str]:
        return {key for key in self.model_tags() if key.startswith(_FLAG)}

    def _create(self) -> None:
        try:
            if not self._exists():
                self._client.create_registered_model(self.name, description=DISCLAIMER)
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise

    def _exists(self) -> bool:
        query = f"name = '{self.name}'"
        self._is_created = self._is_created or bool(self._client.search_registered_models(query))
        return self._is_created


def _stored_model(source: str) -> str:
    """A version that was registered by hand may name a stored model by the place of its files."""
    found = re.search(r"/(m-[0-9a-f]{32})(/artifacts)?/?$", source)
    return f"models:/{found[1]}" if found else source
