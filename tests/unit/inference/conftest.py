import pytest

from slidegate.api import load_model
from slidegate.backends.pyfunc import packaged_in
from slidegate.slides.writing import write_slide
from tests.support.lesions import lesion_model, lesion_slide


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "pyfunc" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("pyfunc"))


@pytest.fixture(scope="session")
def pyfunc(tmp_path_factory):
    from slidegate.backends.pyfunc import save_slide_model

    root = tmp_path_factory.mktemp("lesions")
    save_slide_model(lesion_model(root / "packaged"), root / "pyfunc")
    return root / "pyfunc"


@pytest.fixture(scope="session")
def packaged(pyfunc):
    return packaged_in(pyfunc)


@pytest.fixture(scope="session")
def model(pyfunc):
    loaded = load_model(pyfunc)
    yield loaded
    loaded.close()


@pytest.fixture(scope="session")
def small():
    """Writes a small slide, with a lesion or without."""

    def write(path, *, ill=True):
        write_slide(path, lesion_slide(320, 256, (0, 0, 128, 64) if ill else None), 0.5)
        return path

    return write
