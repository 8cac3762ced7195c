"""A 2-D cross-correlation.

An image has a row for each group of channels, and an output or a filter one for each output
channel. The convolution and its two gradients are the three derivatives of one form,
Σ output·filter·image, so each is a bilinear function of the other two arrays.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import product
from math import prod
from typing import Literal

import numpy as np
from mpmath import fdot

from weightcheck.oracles.bounded import Bounded
from weightcheck.oracles.fillings import Filling
from weightcheck.oracles.formats import FLOAT32, Array
from weightcheck.oracles.primitives.elementary import Node, Primitive
from weightcheck.oracles.views import Shape

Role = Literal["image", "filter", "output"]

TF32 = 2.0**-10  # tensor cores may truncate a factor to 10 stored bits, and not round it


@dataclass(frozen=True)
class Convolution:
    image: Shape  # batch, height, width, in
    filter: Shape  # out, k, k, in ÷ groups
    stride: int
    padding: int
    dilation: int = 1
    groups: int = 1
    tf32: bool = False

    @property
    def reach(self) -> int:
        """By how much an image's side exceeds its output's at stride 1."""
        return self.dilation * (self.filter[1] - 1) - 2 * self.padding

    @cached_property
    def output(self) -> Shape:
        sides = ((side - self.reach - 1) // self.stride + 1 for side in self.image[1:3])
        return (self.image[0], *sides, self.filter[0])

    def exact(self, image: Array, filter: Array) -> Array:
        """One output channel in mpmath, from its group's row and its own."""
        (batch, height, width, _), (_, k, _, depth) = self.image, self.filter
        pixels, weights = image.reshape(depth, batch, height, width), filter.reshape(k, k, depth)
        sums = [
            fdot(
                pair
                for i, j in product(range(k), repeat=2)
                if 0 <= (h := row * self.stride + i * self.dilation - self.padding) < height
                and 0 <= (w := column * self.stride + j * self.dilation - self.padding) < width
                for pair in zip(pixels[:, n, h, w], weights[i, j], strict=True)
            )
            for n, row, column in np.ndindex(self.output[:3])
        ]
        return np.array(sums, object)

    def to_output(self, image: Array, filter: Array) -> Array:
        pixels, weights = self._pixels(image), self._weights(filter)
        output = np.zeros((*weights.shape[1:3], prod(self.output[:3])), image.dtype)
        for tap, places in self._taps:
            output += weights[tap] @ pixels.take(places, 2)
        return output.reshape(self.filter[0], -1)

    def to_filter(self, image: Array, output: Array) -> Array:
        pixels, rows = self._pixels(image), self._grouped(output)
        weights = np.zeros((*rows.shape[:2], self.filter[1] ** 2, self.filter[3]), image.dtype)
        for tap, places in self._taps:
            weights[:, :, tap] = rows @ pixels.take(places, 2).mT
        return weights.reshape(self.filter[0], -1)

    def to_image(self, filter: Array, output: Array) -> Array:
        weights, rows = self._weights(filter), self._grouped(output)
        pixels = np.zeros((self.groups, self.filter[3], prod(self.image[:3]) + 1), filter.dtype)
        for tap, places in self._taps:
            pixels[:, :, places] += weights[tap].mT @ rows  # a tap meets no pixel twice
        return pixels[:, :, :-1].reshape(self.groups, -1)

    @cached_property
    def _taps(self) -> list[tuple[int, Array]]:
        """For each tap of the filter, the pixel that it meets at each output, or −1 for padding."""
        return [(tap, places) for tap, places in enumerate(self._places()) if places.max() >= 0]

    def _places(self) -> Iterator[Array]:
        (batch, height, width, _), edge = self.image, self.padding
        pixels = np.full((batch, height + 2 * edge, width + 2 * edge), -1)
        inside = pixels[:, edge : edge + height, edge : edge + width]
        inside[...] = np.arange(inside.size).reshape(inside.shape)
        for i, j in product(range(0, self.filter[1] * self.dilation, self.dilation), repeat=2):
            window = pixels[:, i :: self.stride, j :: self.stride]
            yield window[:, : self.output[1], : self.output[2]].ravel()

    def _grouped(self, rows: Array) -> Array:
        return rows.reshape(self.groups, -1, rows.shape[1])

    def _pixels(self, image: Array) -> Array:
        """With a last pixel of zeros, which stands for the padding."""
        channels = image.reshape(self.image[3], -1)
        return self._grouped(np.hstack([channels, np.zeros((len(channels), 1), image.dtype)]))

    def _weights(self, filter: Array) -> Array:
        """A matrix for each tap and group."""
        weights = filter.reshape(self.groups, -1, self.filter[1] ** 2, self.filter[3])
        return np.ascontiguousarray(weights.transpose(2, 0, 1, 3))


ROLES: tuple[Role, ...] = ("image", "filter", "output")

# With few terms the bound is tight however long the sum, so narrow products and lost tails show.
SPARSE = Filling(("sparse",), (0, 10), ("sparse", "one_hot"))
SPARSE_FILTER = Filling(cotangents=("sparse",), filters=("sparse", "centre"))


def _pullback(position: int, c: Node, _: Node, *pair: Node, of: Convolution, wanted: Role) -> Node:
    roles = [role for role in ROLES if role != wanted]
    given = {**dict(zip(roles, pair, strict=True)), wanted: c}
    others = (given[role] for role in ROLES if role != roles[position])
    return BILINEAR(*others, of=of, wanted=roles[position])


# One of image, filter and output from the two others. Formulas ask only for the output.
BILINEAR = Primitive(
    "convolution",
    exact=lambda image, filter, of, wanted: of.exact(image, filter),
    bound=lambda a, b, of, wanted: bilinear(getattr(of, f"to_{wanted}"), a, b, of.tf32),
    pullbacks=(partial(_pullback, 0), partial(_pullback, 1)),
    tight=[SPARSE, SPARSE_FILTER],
)


def convolve(convolution: Convolution, image: Node, filter: Node) -> Node:
    return BILINEAR(image, filter, of=convolution, wanted="output")


def bilinear(f: Callable[[Array, Array], Array], a: Bounded, b: Bounded, tf32: bool) -> Bounded:
    """Sums of products of a and b. f on the magnitudes gives each sum's mass and count of terms."""
    arithmetic, a, b = a.arithmetic, in_memory(a), in_memory(b)
    (size_a, error_a), (size_b, error_b) = (
        (np.asarray(x.size, float), np.asarray(x.error, float)) for x in (a, b)
    )
    reach_a, reach_b = size_a + error_a, size_b + error_b
    mass = f(reach_a, reach_b)
    terms = f((reach_a != 0).astype(np.float32), (reach_b != 0).astype(np.float32))

    # A product may be rounded, and so may a factor that was scaled first, as folding does.
    product = 2 * arithmetic.step
    if tf32 and arithmetic.storage is FLOAT32:
        product += 2 * TF32
    # Tensor cores truncate their sums too.
    addition = arithmetic.addition * (2 if arithmetic.in_float32_on_gpu else 1)
    additions = arithmetic.capped(np.maximum(terms - 1, 0).astype(float))
    error = (product + additions * addition) * mass
    error += np.minimum(mass, terms * max(arithmetic.underflow, 2 * arithmetic.flushed_below))
    if error_a.any():
        error += f(error_a, size_b)
    if error_b.any():
        error += f(reach_a, error_b)
    result = Bounded(f(a.value, b.value), error.astype(arithmetic.carrier), arithmetic)
    return in_memory(result.blurred(1))


def in_memory(x: Bounded) -> Bounded:
    """An array that passes between kernels may overflow, or have its subnormals flushed."""
    working = x.arithmetic.working
    flushed = x.size - x.error < working.smallest_normal
    error = np.where(flushed, np.maximum(x.error, x.size), x.error)
    error[x.size + error > working.largest] = np.inf
    return Bounded(x.value, error, x.arithmetic)
