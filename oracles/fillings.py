"""Values described in a few words. properties/generation/patterns.py gives the words meaning."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Filling:
    """Slice i takes the i-th entry of each list, the lists being cyclic."""

    patterns: tuple[str, ...] = ("random",)
    scales: tuple[int, ...] = (0,)  # log₂ of the largest magnitude
    cotangents: tuple[str, ...] = ("random",)
    ratios: tuple[float, ...] = (0,)  # the signed mean/std to move to; 0 leaves it as it falls
    filters: tuple[str, ...] = ("random",)  # patterns of a convolution's weights
    image_scale: int | None = None  # of a convolution's input; by default, half the first scale
    added_scales: tuple[int, ...] = ()  # of a residual; by default, that of what it joins
