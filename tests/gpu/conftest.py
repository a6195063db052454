from contextlib import contextmanager
from unittest import mock

import pytest
import torch

from gofa.kernels import checks


@pytest.fixture
def cuda():
    """Gives a context in which `cuda` is a device: the real one, or else a simulated one."""

    @contextmanager
    def real(interprets_triton=True):
        with mock.patch.dict(checks.check_results, clear=True):
            yield None

    return real if torch.cuda.is_available() else pytest.importorskip("tests.gpu.simulation").simulated_cuda


@pytest.fixture
def simulated_cuda():
    if torch.cuda.is_available():
        pytest.skip("Triton's interpreter is off where there is a GPU")
    return pytest.importorskip("tests.gpu.simulation").simulated_cuda
