import time
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from kubernetes.client import ApiException
from urllib3.exceptions import HTTPError

from slidegate.backends.kuberay import jobs as kuberay
from slidegate.backends.outages import keep_trying
from slidegate.backends.ray import jobs
from slidegate.errors import SlidegateError


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    """Time passes only by sleeping, which takes none."""
    clock = SimpleNamespace(now=0)
    monkeypatch.setattr(time, "monotonic", lambda: clock.now)
    monkeypatch.setattr(time, "sleep", lambda pause: setattr(clock, "now", clock.now + pause))
    return clock


@pytest.mark.parametrize("outage", [(OSError,), lambda error: "away" in str(error)])
def test_only_an_outage_is_waited_for(outage, clock):
    call = Mock(side_effect=[OSError("away"), OSError("away"), "answer"])
    assert keep_trying(call, outage, seconds=60, pause=5) == "answer"
    for error in (ValueError, KeyboardInterrupt):
        with pytest.raises(error):
            keep_trying(Mock(side_effect=[error, "answer"]), outage, seconds=60, pause=5)
    assert clock.now == 10


def test_a_long_outage_raises_its_last_error(clock):
    call = Mock(side_effect=[OSError(f"try {number}") for number in range(1, 9)])
    with pytest.raises(OSError, match="try 4"):
        keep_trying(call, (OSError,), seconds=15, pause=5)
    assert clock.now == 15


def test_a_ray_job_is_followed_through_outages_that_are_long_only_together(capsys):
    running, ended = (Mock(**{"status.is_terminal.return_value": end}) for end in (False, True))
    client = Mock()
    client.get_job_info.side_effect = [*[OSError] * 60, running, *[RuntimeError] * 60, ended]
    client.get_job_logs.side_effect = ["one\n", "one\ntwo\n"]
    assert jobs._follow(client, "job", deadline=1000) is ended
    assert capsys.readouterr().out == "one\ntwo\n"


def test_an_outage_of_ray_ends_at_the_jobs_deadline_or_after_five_minutes(clock):
    client = Mock(**{"get_job_info.side_effect": OSError("away")})
    assert jobs._follow(client, "job", deadline=100) is None
    assert clock.now == 100
    with pytest.raises(OSError, match="away"):
        jobs._follow(client, "job", deadline=1000)
    assert clock.now == 400


@pytest.fixture
def ray_job(monkeypatch):
    monkeypatch.setattr(kuberay, "_connect", Mock())
    monkeypatch.setattr(kuberay, "manifest", Mock())
    running = kuberay._Running(Mock(deadline_seconds=1000, start_seconds=20))
    running.api = Mock()
    return running


@pytest.mark.parametrize(
    ("error", "exists", "message", "waited"),
    [
        (HTTPError("no route"), False, "does not answer: no route", 300),
        (ApiException(503, "restarting"), False, "does not answer: restarting", 300),
        (ApiException(429, "busy"), False, "does not answer: busy", 300),
        (ApiException(403, "who?"), True, "does not answer: who", 300),
        (ApiException(403, "who?"), False, "refused a request for the Ray job: who", 0),
        (ApiException(422, "invalid"), True, "refused a request for the Ray job: invalid", 0),
        (ApiException(404, "absent"), False, "has no namespace", 0),
        (ApiException(409, "taken"), False, "cannot be removed", 20),
    ],
)
def test_kubernetes_is_waited_for_only_if_it_may_recover(
    ray_job, clock, error, exists, message, waited
):
    ray_job.exists = exists
    ray_job.api.create_namespaced_custom_object.side_effect = error
    with pytest.raises(SlidegateError, match=message):
        ray_job.create()
    assert clock.now == waited


def test_the_job_of_an_earlier_attempt_is_deleted_until_its_name_is_free(ray_job):
    ray_job.api.create_namespaced_custom_object.side_effect = [*[ApiException(409)] * 2, {}]
    ray_job.create()
    assert [name.partition("_")[0] for name, *_ in ray_job.api.method_calls] == [
        *["create", "delete"] * 2,
        "create",
    ]
