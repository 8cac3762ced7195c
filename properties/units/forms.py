"""A form gives a case its shapes and parameters, and a filling describes its values."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from weightcheck.oracles.convolution import Convolution, Shape
from weightcheck.properties.slices.recipes import Layouts


@dataclass(frozen=True)
class Branch:
    inputs: int
    k: int
    stride: int = 1


@dataclass(frozen=True)
class Form:
    """Without a main branch it is batch norm. A shortcut takes the place of an added z."""

    image: Shape  # batch, height, width
    channels: int  # of the result
    main: Branch | None = None
    adds: bool = False
    shortcut: Branch | None = None
    layout: str = "NHWC"
    training: bool = True
    momentum: float = 0.9
    eps: float = 1e-5
    optional: Mapping[str, Any] = field(default_factory=dict)

    def convolution(self, branch: Branch, image: Shape) -> Convolution:
        groups = self.optional.get("groups", 1)
        return Convolution(
            (*image, branch.inputs),
            (self.channels, branch.k, branch.k, branch.inputs // groups),
            branch.stride,
            self.optional.get("padding", (branch.k - 1) // 2),
            self.optional.get("dilation", 1),
            groups,
        )

    @property
    def output(self) -> Shape:
        if self.main:
            return self.convolution(self.main, self.image).output
        return (*self.image, self.channels)

    @property
    def convolutions(self) -> dict[str, Convolution]:
        found = {"": self.convolution(self.main, self.image)} if self.main else {}
        if self.shortcut:
            (batch, height, width, _), stride = self.output, self.shortcut.stride
            reach = self.convolution(self.shortcut, self.image).reach
            # The tallest z that gives this output, and the narrowest.
            image = (batch, height * stride + reach, (width - 1) * stride + 1 + reach)
            found["_z"] = self.convolution(self.shortcut, image)
        return found

    @property
    def parameters(self) -> dict[str, Any]:
        strides = {"stride": self.main.stride, "stride_z": 1} if self.main else {}
        strides |= {"stride_z": self.shortcut.stride} if self.shortcut else {}
        common = {"momentum": self.momentum, "eps": self.eps, "layout": "NHWC"}
        return {**strides, **common, "training": self.training, **self.optional}


@dataclass(frozen=True)
class Filling:
    """Channel i takes the i-th entry of each list, the lists being cyclic."""

    patterns: tuple[str, ...] = ("random",)
    scales: tuple[int, ...] = (0,)  # log₂ of the largest magnitude that is normalized
    ratios: tuple[float, ...] = (0,)  # the signed mean/std to move to; 0 leaves it as it falls
    filters: tuple[str, ...] = ("random",)
    cotangents: tuple[str, ...] = ("random",)
    layouts: Layouts = ("contiguous", "contiguous", "contiguous")
    image_scale: int | None = None  # of a convolution's input; by default, half the first scale
    z_scales: tuple[int, ...] = ()  # of an added z
    seed: int = 0


Recipe = tuple[Form, Filling]
