import pytest

from tests.shops import fit_shop_model


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    return fit_shop_model(tmp_path_factory.mktemp("shops"))
