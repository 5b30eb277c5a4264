import hashlib
import pickle
import random
import subprocess
import sys
import threading
import time
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slidegate.downloads.checks import Digest
from slidegate.downloads.plan import Checksum, DownloadPlan, PlannedSlide, RemoteFile
from slidegate.downloads.transfer import download
from slidegate.errors import InputError, SlidegateError
from tests.support.http import Reply, file_reply
from tests.support.minio import free_port

MIB = 1 << 20
SLIDE = b"II*\0" + random.Random(0).randbytes(2 * MIB)
OTHER = b"II*\0" + random.Random(1).randbytes(2 * MIB)
MD5 = hashlib.md5(SLIDE).hexdigest()
PAGE = b"\n<!DOCTYPE html><html>Down for maintenance</html>"
SECOND_HALF = f"bytes={MIB}-{len(SLIDE) - 1}"


def remote(site, name="a.svs", *, checked=True):
    site.routes.setdefault(f"/{name}", SLIDE)
    known = (len(SLIDE), Checksum("md5", MD5)) if checked else ()
    return RemoteFile(f"{site.url}/{name}", name, *known)


def plan_of(*files):
    return DownloadPlan([PlannedSlide(file.name, file.name, (file,)) for file in files])


def cut_at(count):
    return lambda reply: replace(reply, stop_after=count)


def instead(*reply):
    return lambda _: Reply(*reply)


def leave_half(site, folder, plan):
    site.faults["/a.svs"] = [cut_at(MIB), instead(b"", 403)]
    assert folder.fetch(plan)[0].status == "failed"
    assert folder.visible() == {}
    site.requests.clear()


def test_slides_download_in_parallel_and_are_then_present(site, folder, monkeypatch):
    together = threading.Barrier(2, timeout=10)

    def when_both_have_asked(request):
        together.wait()
        return file_reply(SLIDE, request)

    site.routes = dict.fromkeys(["/a.svs", "/b.svs"], when_both_have_asked)
    plan = plan_of(remote(site), remote(site, "b.svs", checked=False))
    monkeypatch.setattr(Digest, "read", lambda *_: pytest.fail("a slide was read back"))

    for status in ("downloaded", "present"):
        assert [(each.slide_id, each.status, each.md5_by_file) for each in folder.fetch(plan)] == [
            (name, status, {folder.path / name: MD5}) for name in ("a.svs", "b.svs")
        ]
        assert folder.visible() == {"a.svs": SLIDE, "b.svs": SLIDE}
        assert folder.reported == 2 * len(SLIDE)
        assert len(site.requests) == 2


FETCHER = """
import pathlib, pickle, sys
from slidegate.downloads.transfer import download
plan = pickle.loads(bytes.fromhex(sys.argv[1]))
download(plan, pathlib.Path(sys.argv[2]), workers=1, on_bytes=print)
"""


def test_a_download_killed_halfway_resumes(site, folder):
    plan = plan_of(remote(site))
    site.faults["/a.svs"] = [lambda reply: replace(reply, stop_after=MIB, hang=True)]
    command = [sys.executable, "-uc", FETCHER, pickle.dumps(plan).hex(), folder.path]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as fetcher:
        try:
            received = 0
            while received < MIB:
                received += int(fetcher.stdout.readline())
            with pytest.raises(SlidegateError, match="Another fetch"):
                folder.fetch(plan)
        finally:
            fetcher.kill()
    assert folder.visible() == {}

    [outcome] = folder.fetch(plan)
    assert outcome.md5_by_file == {folder.path / "a.svs": MD5}
    assert folder.visible() == {"a.svs": SLIDE}
    assert site.ranges_asked() == [None, SECOND_HALF]
    assert folder.reported == len(SLIDE)


def test_an_interrupt_ends_the_run_and_keeps_the_bytes(site, folder):
    def interrupt(_):
        raise KeyboardInterrupt

    plan = plan_of(remote(site))
    with pytest.raises(KeyboardInterrupt):
        download(plan, folder.path, workers=1, on_bytes=interrupt)
    assert folder.fetch(plan)[0].status == "downloaded"
    assert site.ranges_asked()[1] is not None


@pytest.mark.parametrize("checked", [True, False])
def test_a_connection_that_keeps_dropping_is_continued(site, folder, checked):
    site.faults["/a.svs"] = [cut_at(MIB // 4)] * 7
    folder.fetch(plan_of(remote(site, checked=checked)))
    assert folder.visible() == {"a.svs": SLIDE}
    assert len(site.requests) == 8


@pytest.mark.parametrize(
    ("route", "checked"),
    [
        (lambda request: file_reply(SLIDE, request, ranges=False), True),
        (lambda request: file_reply(SLIDE, request, etag=False), False),
    ],
    ids=["no ranges", "nothing to tell versions apart"],
)
def test_a_server_that_cannot_resume_starts_again(site, folder, route, checked):
    site.routes["/a.svs"], site.faults["/a.svs"] = route, [cut_at(MIB)]
    folder.fetch(plan_of(remote(site, checked=checked)))
    assert folder.visible() == {"a.svs": SLIDE}
    assert folder.reported == len(SLIDE)


@pytest.mark.parametrize(
    "fault",
    [
        instead(b"", 416),
        instead(SLIDE[5:], 206, {"Content-Range": f"bytes 5-{len(SLIDE) - 1}/{len(SLIDE)}"}),
        lambda reply: replace(reply, body=reply.body[:1000]),
        lambda reply: replace(reply, body=OTHER[MIB:]),
    ],
    ids=["refused", "misplaced", "short", "corrupt"],
)
def test_a_bad_range_does_not_spoil_the_slide(site, folder, fault):
    plan = plan_of(remote(site))
    leave_half(site, folder, plan)
    site.faults["/a.svs"] = [fault]
    folder.fetch(plan)
    assert folder.visible() == {"a.svs": SLIDE}


@pytest.mark.parametrize("honours_if_range", [True, False])
def test_halves_of_two_versions_are_never_joined(site, folder, honours_if_range):
    def replaced(request):
        if not honours_if_range:
            request.headers.pop("If-Range", None)
        return file_reply(OTHER, request)

    plan = plan_of(remote(site, checked=False))
    leave_half(site, folder, plan)
    site.routes["/a.svs"] = replaced
    folder.fetch(plan)
    assert folder.visible() == {"a.svs": OTHER}


def test_a_maintenance_page_does_not_cost_the_bytes_so_far(site, folder):
    plan = plan_of(remote(site))
    leave_half(site, folder, plan)
    site.faults["/a.svs"] = [instead(PAGE)]
    assert "web page" in folder.fetch(plan)[0].reason
    assert folder.fetch(plan)[0].status == "downloaded"
    assert site.ranges_asked() == [SECOND_HALF] * 2


UNDELIMITED = {"Content-Length": None}


@pytest.mark.parametrize(
    ("name", "checked", "reply", "cause"),
    [
        ("a.svs", True, Reply(OTHER), f"not {MD5}"),
        ("a.svs", True, Reply(SLIDE[:-1]), "2,097,155 bytes, not 2,097,156"),
        ("a.svs", True, Reply(SLIDE + OTHER, headers=UNDELIMITED), "bytes, not 2,097,156"),
        ("a.svs", True, Reply(SLIDE, stop_after=MIB), "keeps breaking off"),
        ("a.svs", False, Reply(PAGE), "web page"),
        ("a.czi", False, Reply(b'{"error": "quota"}'), "error message"),
        ("a.svs", False, Reply(b"Quota exceeded"), "does not start as .svs"),
        ("a.czi", False, Reply(b""), "empty"),
        ("a.svs", False, Reply(SLIDE[:MIB], headers=UNDELIMITED), "gives no length"),
        ("a.jpg", False, Reply(b"\xff\xd8\xff" + bytes(99), headers=UNDELIMITED), "end of the"),
        ("a.svs", True, Reply(status=404), "answered 404"),
        ("a.svs", True, Reply(status=503), "answered 503"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_download_is_no_slide_and_stops_no_other(site, folder, name, checked, reply, cause):
    site.routes[f"/{name}"] = lambda _: reply
    bad, good = folder.fetch(plan_of(remote(site, name, checked=checked), remote(site, "b.svs")))
    assert (bad.status, good.status) == ("failed", "downloaded")
    assert cause in bad.reason
    assert folder.visible() == {"b.svs": SLIDE}


def test_a_busy_server_is_asked_again_when_it_says(site, folder):
    site.faults["/a.svs"] = [instead(b"", 502), instead(b"", 429, {"Retry-After": "1"})]
    start = time.monotonic()
    assert folder.fetch(plan_of(remote(site)))[0].status == "downloaded"
    assert time.monotonic() - start >= 1


def test_a_reason_names_the_host_but_no_secret(folder):
    host = f"127.0.0.1:{free_port()}"
    [outcome] = folder.fetch(plan_of(RemoteFile(f"http://me:secret@{host}/a?t=secret", "a.svs")))
    assert host in outcome.reason
    assert "refused" in outcome.reason
    assert "secret" not in outcome.reason


def test_a_file_that_is_already_there_is_checked_and_never_replaced(site, folder):
    folder.path.mkdir()
    (folder.path / "a.svs").write_bytes(SLIDE)
    (folder.path / "b.svs").write_bytes(OTHER)
    plan = plan_of(remote(site), remote(site, "b.svs"))
    same, different = folder.fetch(plan)
    assert (same.status, same.md5_by_file) == ("present", {folder.path / "a.svs": MD5})
    assert "b.svs exists, but its md5 is" in different.reason

    (folder.path / "a.svs").write_bytes(OTHER)
    assert folder.fetch(plan)[0].status == "failed"
    assert folder.visible() == {"a.svs": OTHER, "b.svs": OTHER}
    assert site.requests == []


def test_a_file_that_appears_during_the_download_is_kept(site, folder):
    def copy_in(reply):
        (folder.path / "a.svs").write_bytes(OTHER)
        return reply

    site.faults["/a.svs"] = [copy_in]
    assert folder.fetch(plan_of(remote(site)))[0].status == "failed"
    assert folder.visible() == {"a.svs": OTHER}


def test_a_folder_appears_only_when_whole(site, folder):
    files = (remote(site, "0.dcm"), remote(site, "1.dcm"))
    plan = DownloadPlan([PlannedSlide("s", "s", files, is_folder=True)])
    site.faults["/1.dcm"] = [instead(OTHER)]
    assert folder.fetch(plan)[0].status == "failed"
    assert not (folder.path / "s").exists()

    [outcome] = folder.fetch(plan)
    assert outcome.md5_by_file == {folder.path / "s" / file.name: MD5 for file in files}
    assert folder.visible() == {"s/0.dcm": SLIDE, "s/1.dcm": SLIDE}
    assert [request.path for request in site.requests] == ["/0.dcm", "/1.dcm", "/1.dcm"]

    (folder.path / "s" / "1.dcm").unlink()
    assert "1.dcm is missing" in folder.fetch(plan)[0].reason


def test_bad_arguments_are_named(site, folder):
    with pytest.raises(InputError, match="at least 1"):
        folder.fetch(plan_of(remote(site)), workers=0)
    folder.path.write_text("a file")
    with pytest.raises(InputError, match="Cannot write slides to"):
        folder.fetch(plan_of(remote(site)))


@given(st.lists(st.binary(max_size=20), min_size=1), st.integers(1, 30))
def test_a_multipart_etag_does_not_depend_on_how_the_bytes_arrive(chunks, part_size):
    whole = b"".join(chunks)
    parts = [whole[start : start + part_size] for start in range(0, len(whole), part_size)]
    joined = b"".join(hashlib.md5(part).digest() for part in parts)
    checksum = Checksum("md5", f"{hashlib.md5(joined).hexdigest()}-{len(parts)}", part_size)
    digest = Digest(checksum)
    for chunk in chunks:
        digest.update(chunk)
    assert digest.in_the_form_of(checksum) == checksum.value
    assert digest.md5 == hashlib.md5(whole).hexdigest()
