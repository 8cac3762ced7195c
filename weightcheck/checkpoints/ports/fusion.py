"""Cuts a fused projection, such as qkv, into the weights that the other side keeps apart."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate, product
from math import gcd

from weightcheck.checkpoints.ports.layouts import output_axes, rearrangements
from weightcheck.checkpoints.ports.weights import ROLE_OF, Part, Weight, member
from weightcheck.oracles.formats import Array

# What a fused layer holds, to judge by its name
MEMBERS = {
    ("q", "k", "v"): re.compile("qkv|in_proj|c_attn|query_key_value"),
    ("k", "v"): re.compile("kv|c_attn|key_value"),
    ("q", "k"): re.compile("qk"),
    ("gate", "up"): re.compile("gate_up"),
}
NEVER_BY_HEAD, OFTEN_BY_HEAD = "in_proj", "key_value"
MOST = 4  # equal parts of a weight whose name says nothing


def unfused(
    free: Sequence[Weight], others: Sequence[Weight], is_held: Callable[[Part], bool]
) -> dict[Weight, Sequence[Weight]]:
    """`free` and `others` have no partner yet, and `is_held` tells if one of those has a part."""
    found: dict[Weight, Sequence[Weight]] = {}
    sizes, families = {other.size for other in others}, _families(others)
    for weight in free:
        if weight.g or isinstance(weight, Part) or not weight.size:
            continue
        equal = ((weight.size // n,) * n for n in range(2, MOST + 1))
        shares = [x for x in (*families, *equal) if sum(x) == weight.size and x[-1] in sizes]
        cuts = [cut for x in dict.fromkeys(shares) for cut in _cuts(weight, x, others)]
        named = [cut for cut in cuts if _members(weight, len(cut))]
        # A named cut holds even if its values do not, so that the difference can be explained.
        held = (cut for cut in named or cuts if (any if named else all)(map(is_held, cut)))
        if cut := next(held, named[0] if named else None):
            found[weight] = cut
    return found


def _families(weights: Sequence[Weight]) -> list[tuple[int, ...]]:
    """The sizes of siblings such as q, k and v, which need not be equal."""
    siblings: dict[tuple[str, ...], dict[str, int]] = defaultdict(dict)
    for weight in weights:
        *parent, layer, leaf = "", *weight.place
        siblings[*parent, leaf][member(layer)] = weight.size
    each = product(siblings.values(), MEMBERS)
    return [tuple(sizes[x] for x in names) for sizes, names in each if {*names} <= sizes.keys()]


def _own_name(weight: Weight) -> str:
    *path, leaf = weight.place
    return (path[-1] if path and leaf in ROLE_OF else leaf).lower()


def _members(weight: Weight, count: int) -> tuple[str, ...]:
    said = (names for names, sign in MEMBERS.items() if sign.search(_own_name(weight)))
    return next((names for names in said if len(names) == count), ())


def _cuts(weight: Weight, sizes: Sequence[int], others: Sequence[Weight]) -> Iterator[list[Part]]:
    """Along the likeliest axis that fits: into whole blocks, and then head by head."""
    shapes = {other.shape for other in others if other.size == sizes[-1]}
    for axis in [*output_axes(weight), *range(len(weight.shape))]:
        lengths = [weight.shape[axis] * size // weight.size for size in sizes]
        shape = (*weight.shape[:axis], lengths[-1], *weight.shape[axis + 1 :])
        fits = any(any(rearrangements(shape, other)) for other in shapes)
        if fits and sum(lengths) == weight.shape[axis]:
            has_heads = _members(weight, len(sizes)) and NEVER_BY_HEAD not in _own_name(weight)
            most = gcd(*lengths) if has_heads else 1
            yield from (_cut(weight, axis, lengths, n) for n in range(1, most + 1) if not most % n)
            return


def _cut(weight: Weight, axis: int, lengths: Sequence[int], heads: int) -> list[Part]:
    before, after = weight.shape[:axis], weight.shape[axis + 1 :]

    def read(start: int, end: int) -> Array:
        by_head = weight.tensor.read().reshape(*before, heads, -1, *after)
        block = by_head[*[slice(None)] * (axis + 1), start // heads : end // heads]
        return block.reshape(*before, end - start, *after)

    members, doubt = _members(weight, len(lengths)), ""
    if not members:
        doubt = f"{weight.name} holds its {len(lengths)} parts in this order"
    elif heads > 1:
        doubt = f"{weight.name} holds {', '.join(members)} for each of {heads} heads in turn"
    elif OFTEN_BY_HEAD in _own_name(weight):
        doubt = f"{weight.name} holds {', '.join(members)} whole, and not head by head"
    *path, leaf = weight.place
    found = []
    for number, (length, end) in enumerate(zip(lengths, accumulate(lengths), strict=True)):
        label = members[number] if members else f"{end - length}:{end}"
        block = replace(
            weight.tensor,
            name=f"{weight.name}[{label}]",
            shape=(*before, length, *after),
            read=partial(read, end - length, end),
        )
        alias = f"{'.'.join(path)}:{label}.{leaf}"
        part = Part(block.name, block, alias=alias, doubt=doubt, wholes=[weight], blocks=[block])
        found.append(replace(part, framework=weight.framework, leaf=weight.leaf))
    return found
