"""paddle.nn.initializer."""

import re
from typing import Any

from paddle.nn import initializer as library


def constant(tensor: Any, val: float) -> None:
    library.Constant(val)(tensor)


def uniform(tensor: Any, a: float, b: float) -> None:
    library.Uniform(a, b)(tensor)


def normal(tensor: Any, mean: float, std: float) -> None:
    library.Normal(mean, std)(tensor)


def trunc_normal(tensor: Any, mean: float, std: float, a: float, b: float) -> None:
    library.TruncatedNormal(mean, std, a, b)(tensor)


def xavier_uniform(tensor: Any, gain: float) -> None:
    library.XavierUniform(gain=gain)(tensor)


def xavier_normal(tensor: Any, gain: float) -> None:
    library.XavierNormal(gain=gain)(tensor)


def kaiming_uniform(tensor: Any, a: float, mode: str, nonlinearity: str) -> None:
    library.KaimingUniform(None, a, spelled(nonlinearity), mode)(tensor)


def kaiming_normal(tensor: Any, a: float, mode: str, nonlinearity: str) -> None:
    library.KaimingNormal(None, a, spelled(nonlinearity), mode)(tensor)


def orthogonal(tensor: Any, gain: float) -> None:
    library.Orthogonal(gain)(tensor)


def gain(nonlinearity: str, param: Any) -> float:
    return library.calculate_gain(spelled(nonlinearity), param)


def spelled(nonlinearity: str) -> Any:
    return re.sub(r"conv_transpose(\dd)", r"conv\1_transpose", nonlinearity)
