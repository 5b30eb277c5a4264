"""Runs of a pipeline on a Kubeflow Pipelines server."""

import json
import os
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import Any

from kfp import Client, compiler
from kfp.pipeline_spec.pipeline_spec_pb2 import ParameterType
from kfp_server_api import ApiException
from urllib3.exceptions import HTTPError

from slidegate.errors import InputError, SlidegateError
from slidegate.study.cluster import Cluster, Kubeflow

_REQUEST_SECONDS = 60
_ENDED = {"SUCCEEDED", "FAILED", "CANCELED", "SKIPPED"}
_LOGIN = "Check `token_file`, `token_variable` or `cookie_variable` under `kubeflow`."


@dataclass(frozen=True)
class PipelineRun:
    """The state of one run of a pipeline, as the server reports it."""

    id: str
    state: str
    arguments: dict[str, Any]
    error: str

    @property
    def ended(self) -> bool:
        return self.state in _ENDED


def compile_to(pipeline: Any, arguments: Mapping[str, object], path: Path) -> None:
    """Write the pipeline's package, and check its arguments, which KFP does not do."""
    inputs = pipeline.pipeline_spec.root.input_definitions.parameters
    if set(arguments) != set(inputs):
        raise InputError(f"The pipeline takes {sorted(inputs)}, not {sorted(arguments)}.")
    for name, value in arguments.items():
        if (inputs[name].parameter_type == ParameterType.STRING) != isinstance(value, str):
            raise InputError(f"The pipeline's '{name}' cannot be {value!r}.")
    path.parent.mkdir(parents=True, exist_ok=True)
    compiler.Compiler().compile(pipeline, str(path))


class Server:
    """A client of the server. It keeps a study's runs in an experiment of the study's name."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster, settings = cluster, cluster.kubeflow
        if settings.ca_file and not Path(settings.ca_file).is_file():
            raise InputError(f"kubeflow.ca_file: there is no file {settings.ca_file}.")
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            # With its default namespace the client probes the server, and may write to ~/.config.
            self._client = Client(
                settings.url, namespace="unused", ssl_ca_cert=settings.ca_file, **_login(settings)
            )
        connection = self._client._run_api.api_client
        connection.request = partial(_request, settings.url, connection.request)

    def open_experiment(self, study: str) -> str:
        """Return the id of the study's experiment, which is created if it does not exist."""
        created = self._client.create_experiment(study, namespace=self._cluster.namespace)
        return str(created.experiment_id)

    def start(
        self, experiment: str, name: str, package: Path, arguments: Mapping[str, object]
    ) -> PipelineRun:
        account = self._cluster.service_account
        return _run(
            self._client.run_pipeline(
                experiment, name, str(package), dict(arguments), service_account=account
            )
        )

    def run(self, run_id: str) -> PipelineRun:
        return _run(self._client.get_run(run_id))

    def newest_run(self, study: str) -> PipelineRun | None:
        try:
            found = self._client.get_experiment(None, study, self._cluster.namespace)
        except ValueError:
            return None
        runs = self._client.list_runs("", 1, "created_at desc", found.experiment_id).runs
        return self.run(runs[0].run_id) if runs else None

    def cancel(self, run_id: str) -> None:
        self._client.terminate_run(run_id)


def _run(run: Any) -> PipelineRun:
    arguments = run.runtime_config and run.runtime_config.parameters
    error = run.error and run.error.message
    return PipelineRun(run.run_id, run.state or "PENDING", arguments or {}, error or "")


def _login(settings: Kubeflow) -> dict[str, str]:
    if settings.token_file:
        origin = settings.token_file
        if not Path(origin).is_file():
            raise InputError(f"kubeflow.token_file: there is no file {origin}.")
        secret = Path(origin).read_text(encoding="utf-8-sig", errors="replace").strip()
    elif variable := settings.token_variable or settings.cookie_variable:
        origin, secret = f"The variable {variable}", os.environ.get(variable, "").strip()
    else:
        return {}
    # An HTTP library would quote a malformed header in its error.
    if not (secret and secret.isascii() and secret.isprintable()):
        raise InputError(f"{origin} should hold the login for Kubeflow, as one line.")
    return {"cookies" if settings.cookie_variable else "existing_token": secret}


def _request(url: str, send: Callable[..., Any], *arguments: object, **options: object) -> Any:
    """Send with a timeout and clear errors. KFP's client has none, and accepts a login page."""
    try:
        response = send(*arguments, **options | {"_request_timeout": _REQUEST_SECONDS})
    except HTTPError as error:
        cause = getattr(error, "reason", error)
        raise SlidegateError(f"Kubeflow at {url} cannot be reached: {cause}") from None
    except ApiException as error:
        raise _refusal(url, error) from None
    if "json" not in response.getheader("Content-Type", ""):
        raise InputError(
            f"{url} answers with a web page, not as Kubeflow Pipelines. Check the address, which "
            f"often ends in /pipeline, or the login. {_LOGIN}"
        )
    return response


def _refusal(url: str, error: Any) -> SlidegateError:
    try:
        message = str(json.loads(error.body)["message"])
    except (KeyError, TypeError, ValueError):
        message = f"{error.status} {error.reason}"
    if "service account" in message.lower():
        hint = "List it in ALLOWEDSERVICEACCOUNTS of the Pipelines API server."
        return InputError(f"Kubeflow at {url} refused the service account: {message}\n{hint}")
    if error.status in {HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN}:
        return InputError(f"Kubeflow at {url} refused the login: {message}\n{_LOGIN}")
    if 400 <= error.status < 500 and error.status != HTTPStatus.TOO_MANY_REQUESTS:
        return InputError(f"Kubeflow at {url} refused the request: {message}")
    return SlidegateError(f"Kubeflow at {url} failed: {message}")
