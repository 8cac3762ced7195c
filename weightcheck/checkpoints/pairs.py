"""Finds the two halves of each weight-normed layer, and its dim."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from math import prod

from weightcheck.checkpoints.tensors import Shape, Tensor
from weightcheck.oracles.formats import FORMATS

# The weight's name in two parts, and the ending of v's name with that of g's.
PARAMETRIZED = re.compile(r"(.*?)parametrizations\.([^.]+)(\.original[01])", re.DOTALL)
SUFFIXED = re.compile(r"(.*?)([^./]+)(_[gv])", re.DOTALL)  # torch's hook, and Paddle
# flax keeps g under the wrapper's name, the layer's and the kernel's. NNX has a dict of them.
LINEN = re.compile(r"(.*?)([^./]+[./])([^./]+[./]kernel)[./]scale", re.DOTALL)
NNX = re.compile(r"(.*?)scales[./]\W*kernel\W*", re.DOTALL)
PARTNER = {".original1": ".original0", "_v": "_g"}


@dataclass(frozen=True)
class Pair:
    name: str
    v: Tensor
    g: Tensor
    dims: list[int | None]  # several, if the shapes do not decide


def find_pairs(tensors: Mapping[str, Tensor]) -> tuple[list[Pair], list[str]]:
    """The pairs, and why anything that is named like one is left out."""
    pairs, skipped = [], []
    for name, tensor in tensors.items():
        if (v := _scaled_by(name, tensors)) and not _obstacle(v, tensor):
            pairs.append(Pair(v.name, v, tensor, dims(v.shape, tensor.shape)))
        if not (match := PARAMETRIZED.fullmatch(name) or SUFFIXED.fullmatch(name)):
            continue
        prefix, weight, ending = match.groups()
        # Other parameters end in _g and _v too, such as RWKV's time_mix_g and time_mix_v.
        certain = "weight" in weight or match.re is PARAMETRIZED
        stem = name.removesuffix(ending)
        if ending not in PARTNER:
            v_name = stem + next(v for v, g in PARTNER.items() if g == ending)
            skipped += [f"{name} has no {v_name} beside it"] * (certain and v_name not in tensors)
        elif not (g := tensors.get(stem + PARTNER[ending])):
            spectral = f"{stem}_u" in tensors  # spectral norm keeps a weight_v as well
            skipped += [f"{name} has no {stem}{PARTNER[ending]} beside it"] * (certain > spectral)
        elif obstacle := _obstacle(tensor, g):
            skipped += [f"{prefix}{weight}: {obstacle}"] * certain
        elif certain or prod(g.shape) < prod(tensor.shape):
            pairs.append(Pair(prefix + weight, tensor, g, dims(tensor.shape, g.shape)))
    return sorted(pairs, key=lambda pair: natural(pair.name)), skipped


def _scaled_by(name: str, tensors: Mapping[str, Tensor]) -> Tensor | None:
    """The kernel whose g has this name in flax. It lies inside the wrapper, or beside it."""
    if match := LINEN.fullmatch(name):
        outer, wrapper, kernel = match.groups()
        names = [
            outer + inner + kernel.replace("/", separator)
            for inner in (wrapper, "")
            for separator in "./"
        ]
    elif match := NNX.fullmatch(name):
        names = [f"{match[1]}layer_instance{separator}kernel" for separator in "./"]
    else:
        return None
    return next((tensors[name] for name in names if name in tensors), None)


def dims(v: Shape, g: Shape) -> list[int | None]:
    """Each dim that g's shape allows. None is the whole tensor."""
    axes = range(len(v))
    kept = [k for k in axes if g == tuple(v[k] if axis == k else 1 for axis in axes)]
    if kept:  # several only if all have size 1, and then the slices are the same
        return [kept[0]]
    if prod(g) == 1:
        return [None]
    return [k for k in axes if g == (v[k],)]


def _obstacle(v: Tensor, g: Tensor) -> str:
    if odd := {v.dtype, g.dtype} - FORMATS.keys():
        return f"it is stored as {min(odd)}, not as one of {', '.join(FORMATS)}"
    if not v.shape:
        return f"v has shape {v.shape}, and so no slices"
    if prod(v.shape) and not dims(v.shape, g.shape):
        return f"g has shape {g.shape}, which fits no dim of v's shape {v.shape}"
    return ""


def natural(name: str) -> list[str]:
    """So that layer 2 comes before layer 10."""
    return [part.zfill(12) if part.isdigit() else part for part in re.split(r"(\d+)", name)]
