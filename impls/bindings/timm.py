"""timm.layers.weight_init."""

import os
from functools import cache
from importlib.util import find_spec
from pydoc import importfile
from typing import Any


@cache
def weight_init() -> Any:
    """That file alone, since the rest of timm needs torchvision."""
    package = find_spec("timm")
    if not (package and package.origin):
        raise NotImplementedError("timm is not installed: pip install --no-deps timm")
    return importfile(os.path.dirname(package.origin) + "/layers/weight_init.py")


def trunc_normal(tensor: Any, mean: float, std: float, a: float, b: float) -> None:
    weight_init().trunc_normal_(tensor, mean, std, a, b)


def trunc_normal_tf(tensor: Any, mean: float, std: float, a: float, b: float) -> None:
    weight_init().trunc_normal_tf_(tensor, mean, std, a, b)


def variance_scaling(tensor: Any, scale: float, mode: str, distribution: str) -> None:
    weight_init().variance_scaling_(tensor, scale, mode, distribution)


def lecun_normal(tensor: Any) -> None:
    weight_init().lecun_normal_(tensor)
