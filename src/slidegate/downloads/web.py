"""HTTP with retries, and failures in words."""

from typing import Any, TypeVar
from urllib.parse import urlsplit

import requests
from pydantic import BaseModel, ValidationError
from requests.adapters import HTTPAdapter
from urllib3.util import Retry

from slidegate.errors import SlidegateError

Answer = TypeVar("Answer", bound=BaseModel)

TIMEOUT = (15, 120)
# Honours Retry-After. POST is repeated too: here it only ever carries a search.
RETRY = Retry(
    total=5,
    backoff_factor=1,
    backoff_jitter=0.5,
    status_forcelist=(429, 500, 502, 503, 504),
    allowed_methods=("GET", "POST"),
    raise_on_status=False,
)


def new_session() -> requests.Session:
    """Return a session that tries again when a connection fails or a server is busy."""
    session = requests.Session()
    for scheme in ("http://", "https://"):
        session.mount(scheme, HTTPAdapter(max_retries=RETRY))
    return session


def ask(answer: type[Answer], method: str, url: str, **request: Any) -> Answer:
    """Call a JSON API and check the shape of its answer."""
    try:
        with new_session() as session:
            response = session.request(method, url, timeout=TIMEOUT, **request)
        response.raise_for_status()
    except requests.RequestException as error:
        detail = "" if error.response is None else f": {_start(error.response)}"
        raise SlidegateError(f"Cannot look slides up: {explain(error, url)}{detail}") from error
    try:
        return answer.model_validate_json(response.content)
    except ValidationError as error:
        raise SlidegateError(
            f"Cannot look slides up: {_host(url)} gave an unexpected answer: {_start(response)}"
        ) from error


def explain(error: requests.RequestException, url: str) -> str:
    """Describe a failure without the URL's path or query, which may hold a token."""
    if error.response is not None:
        return f"{_host(url)} answered {error.response.status_code} {error.response.reason}"
    cause: BaseException = error
    while deeper := cause.__cause__ or cause.__context__:
        cause = deeper
    words = (
        str(cause) if isinstance(cause, OSError) and cause is not error else type(cause).__name__
    )
    return f"the connection to {_host(url)} failed ({words})"


def _host(url: str) -> str:
    return urlsplit(url).netloc.rpartition("@")[2]


def _start(response: requests.Response) -> str:
    return " ".join(response.text[:300].split())
