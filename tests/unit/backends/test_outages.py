import time
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from slidegate.backends.outages import keep_trying
from slidegate.backends.ray import jobs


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
