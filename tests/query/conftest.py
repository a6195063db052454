import pytest

from tests.query.shop import build_shop


@pytest.fixture(scope="package")
def shop():
    return build_shop()
