"""timm.layers.weight_init."""

from functools import cache
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any


@cache
def weight_init() -> Any:
    """That file alone, since the rest of timm needs torchvision."""
    package = find_spec("timm")
    if not (package and package.origin):
        raise NotImplementedError("timm is not installed: pip install --no-deps timm")
    path = Path(package.origin).parent / "layers" / "weight_init.py"
    spec = spec_from_file_location("timm_weight_init", path)
    assert spec and spec.loader
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def trunc_normal(tensor: Any, mean: float, std: float, a: float, b: float) -> None:
    weight_init().trunc_normal_(tensor, mean, std, a, b)


def trunc_normal_tf(tensor: Any, mean: float, std: float, a: float, b: float) -> None:
    weight_init().trunc_normal_tf_(tensor, mean, std, a, b)


def variance_scaling(tensor: Any, scale: float, mode: str, distribution: str) -> None:
    weight_init().variance_scaling_(tensor, scale, mode, distribution)


def lecun_normal(tensor: Any) -> None:
    weight_init().lecun_normal_(tensor)
