"""Imports a library of Triton kernels that may be absent. Standalone scripts quote this."""

from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

# Neither comes with its pins: those of FlagGems would take NumPy back to 1.26.
INSTALL = {
    "liger_kernel": "pip install triton && pip install --no-deps liger-kernel",
    "flag_gems": "pip install triton sqlalchemy pyyaml && pip install --no-deps flag-gems",
}


@cache
def is_present(package: str) -> bool:
    return bool(find_spec(package) and find_spec("triton"))


def imported(module: str) -> Any:
    if not is_present(package := module.partition(".")[0]):
        raise NotImplementedError(f"{package} is not installed: {INSTALL[package]}")
    return import_module(module)
