"""The ResNet unit, act(BN(conv(x)) + r), on NHWC arrays. Without a filter it is batch norm."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import prod

from weightcheck.oracles.batch_norm import rows
from weightcheck.oracles.conventions import Convention
from weightcheck.oracles.convolution import Convolution, Shape
from weightcheck.oracles.formats import Array, Format

# The arrays of the main branch. Those of the shortcut end in "_z".
VECTORS = ("scale", "bias", "mean", "var")
BRANCH = ("filter", *VECTORS)
INPUTS = ("x", *BRANCH, "z", *(f"{name}_z" for name in BRANCH))
SOURCE = {"": "x", "_z": "z"}


def stem(name: str) -> str:
    return name.removesuffix("_z")


def is_wide(name: str) -> bool:
    """Whether this input or result holds one number for each channel, in the accumulator's type."""
    return stem(name) in (*VECTORS, "saved_mean", "saved_invstd")


@dataclass(frozen=True)
class Unit:
    """The inputs by name, and any "cotangent" and tangents: "d" and the name of an input."""

    storage: Format
    arrays: Mapping[str, Array]
    momentum: float
    eps: float
    training: bool
    stride: int = 1
    stride_z: int = 1
    padding: int | None = None
    dilation: int = 1
    groups: int = 1
    act: str | None = "relu"
    convention: Convention = field(default_factory=Convention)
    on_gpu: bool = False

    @cached_property
    def inputs(self) -> list[str]:
        return [name for name in INPUTS if name in self.arrays]

    @property
    def learned(self) -> list[str]:
        """The inputs that have a gradient."""
        return [name for name in self.inputs if stem(name) not in ("mean", "var")]

    @property
    def branches(self) -> list[str]:
        return [end for end in SOURCE if f"scale{end}" in self.arrays]

    @property
    def images(self) -> list[str]:
        """The inputs that are convolved."""
        return [SOURCE[end] for end in self.convolutions]

    @property
    def has_relu(self) -> bool:
        return "filter" in self.arrays and self.act == "relu"

    @property
    def statistics(self) -> list[str]:
        return [f"{name}{end}" for end in self.branches for name in ("mean", "var")]

    @property
    def stages(self) -> list[str]:
        """The intermediates, in the order in which they arise."""
        convolves = "filter" in self.arrays
        names = ["conv"] * convolves + ["saved_mean", "saved_invstd"]
        return [f"{name}{end}" for end in self.branches for name in names] + ["mask"] * convolves

    @cached_property
    def results(self) -> list[str]:
        return ["y", *self.statistics, *self.stages]

    @cached_property
    def convolutions(self) -> dict[str, Convolution]:
        return {
            end: Convolution(
                self.arrays[SOURCE[end]].shape,
                filter.shape,
                self.stride_z if end else self.stride,
                (filter.shape[1] - 1) // 2 if self.padding is None else self.padding,
                self.dilation,
                self.groups,
                self.convention.matmul == "tf32",
            )
            for end in SOURCE
            if (filter := self.arrays.get(f"filter{end}")) is not None
        }

    @property
    def shape(self) -> Shape:
        """Of the result."""
        return self.convolutions[""].output if self.convolutions else self.arrays["x"].shape

    @property
    def work(self) -> int:
        """The values and products behind one output channel."""
        products = sum(convolution.products for convolution in self.convolutions.values())
        return (prod(self.shape) + products) // self.shape[3]

    def channel(self, c: int) -> "Unit":
        """The unit that computes this output channel alone."""
        group = c // (self.shape[3] // self.groups)

        def part(name: str, array: Array) -> Array:
            if name in self.images:
                depth = array.shape[3] // self.groups
                return array[..., group * depth : (group + 1) * depth]
            return array[c : c + 1] if stem(name) == "filter" else array[..., c : c + 1]

        arrays = {name: part(name.removeprefix("d"), x) for name, x in self.arrays.items()}
        return replace(self, arrays=arrays, groups=1)

    def rows(self, name: str, tangent: bool = False) -> Array:
        array = self.arrays["d" * tangent + name]
        return array.reshape(len(array), -1) if stem(name) == "filter" else rows(array)

    def restore(self, name: str, rows: Array) -> Array:
        """The inverse of `rows`, also for results."""
        if is_wide(name):
            return rows.ravel()
        shape = self.arrays[name].shape if name in self.inputs else self.shape
        return (rows if stem(name) == "filter" else rows.T).reshape(shape)

    def channels(self, end: str = "") -> Array:
        """What this branch normalizes, as rows of float64."""
        source = self.rows(SOURCE[end]).astype(float)
        if not self.convolutions:
            return source
        return self.convolutions[end].to_output(source, self.rows(f"filter{end}").astype(float))
