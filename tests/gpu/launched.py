"""Run a script with a simulated GPU, unless there is a real one: launched.py [--portable] SCRIPT [ARGUMENT ...]"""

import runpy
import sys
from contextlib import nullcontext

import torch

if __name__ == "__main__":
    is_portable = sys.argv[1] == "--portable"
    del sys.argv[: 1 + is_portable]
    if torch.cuda.is_available():
        device = nullcontext()
    else:
        from tests.gpu.simulation import simulated_cuda

        device = simulated_cuda(interprets_triton=not is_portable)
    with device:
        runpy.run_path(sys.argv[0], run_name="__main__")
