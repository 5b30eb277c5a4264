import pytest

from slidegate.downloads import web
from slidegate.downloads.transfer import download
from tests.support.http import running_site


@pytest.fixture(autouse=True)
def _no_backoff(monkeypatch):
    monkeypatch.setattr(web, "RETRY", web.RETRY.new(backoff_factor=0, backoff_jitter=0))


@pytest.fixture
def site():
    with running_site() as running:
        yield running


class SlideFolder:
    def __init__(self, path):
        self.path = path
        self.reported = 0

    def fetch(self, plan, workers=2):
        increments = []
        outcomes = download(plan, self.path, workers=workers, on_bytes=increments.append)
        self.reported = sum(increments)
        return outcomes

    def visible(self):
        files = [path.relative_to(self.path) for path in self.path.rglob("*") if path.is_file()]
        return {
            file.as_posix(): (self.path / file).read_bytes()
            for file in files
            if not file.parts[0].startswith(".")
        }


@pytest.fixture
def folder(tmp_path):
    return SlideFolder(tmp_path / "slides")
