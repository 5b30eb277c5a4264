import pytest

from tests.support.tables import small_study


@pytest.fixture
def study(tmp_path):
    return small_study(tmp_path)
