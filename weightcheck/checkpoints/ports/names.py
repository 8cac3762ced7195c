"""What the names of layers say: which are partners, and which batch norm follows which kernel."""

import re
from collections import defaultdict
from collections.abc import Callable, Container, Hashable, Iterable, Sequence
from itertools import takewhile

from weightcheck.checkpoints.ports.weights import Layer, Weight
from weightcheck.errors import UsageError

Couple = tuple[Layer, Layer]  # the port's, and the original's
Key = tuple[str, ...]

# flax and keras count each class on its own, so these numbers tell nothing of the kernel's.
COUNTED_NORM = re.compile(r"(BatchNorm|batch_normalization)(_\d+)?")


def pattern(text: str) -> re.Pattern[str]:
    """A star stands for anything. The name of a layer covers all that is in it."""
    return re.compile("(.*)".join(map(re.escape, text.split("*"))) + "([./].*|)", re.DOTALL)


def pin(pairs: Iterable[str], ports: Sequence[Weight], originals: Sequence[Weight]) -> None:
    """Gives each weight of the port that a PORT=ORIGINAL names its name in the original."""
    for pair in pairs:
        ours, _, theirs = (part.strip() for part in pair.partition("="))
        if not (ours and theirs) or ours.count("*") != theirs.count("*"):
            raise UsageError(
                f"--pair takes PORT=ORIGINAL, with as many stars on each side, not {pair!r}"
            )
        matches = {w: match for w in ports if (match := pattern(ours).fullmatch(w.name))}
        if not matches:
            raise UsageError(f"--pair {pair}: the port has no weight named {ours}")
        if not any(pattern(theirs).fullmatch(weight.name) for weight in originals):
            raise UsageError(f"--pair {pair}: the original has no weight named {theirs}")
        for weight, match in matches.items():
            pieces = zip(theirs.split("*"), match.groups(), strict=True)
            weight.alias = weight.alias or "".join(fixed + kept for fixed, kept in pieces)
            weight.is_pinned = True


def namesakes(ports: Sequence[Layer], originals: Sequence[Layer]) -> dict[Couple, bool]:
    """Each couple, and whether the name can be relied on. A prefix such as `module.` may differ."""
    ours, theirs = (len(_common_start([x.key for x in side])) for side in (ports, originals))
    ways: list[tuple[Callable[[Layer], Iterable[Hashable]], ...]] = [
        (lambda a: [a.path] * a.is_pinned, lambda b: [b.path]),
        (lambda a: [a.path], lambda b: [b.path]),
        (lambda a: [a.key], lambda b: [b.key]),
        (lambda a: [a.key[ours:]], lambda b: [b.key[theirs:]]),
        (lambda a: [a.key], _endings),
        (_endings, lambda b: [b.key]),
    ]
    found: dict[Couple, bool] = {}
    numbers = _numbers(ports), _numbers(originals)
    for port_keys, original_keys in ways:
        taken = {layer for couple in found for layer in couple}
        left = _by_key((a for a in ports if a not in taken), port_keys)
        right = _by_key((b for b in originals if b not in taken), original_keys)
        for key, (a, *rivals) in left.items():
            if not rivals and len(right.get(key, ())) == 1 and not {a, b := right[key][0]} & taken:
                found[a, b] = a.is_pinned or _is_reliable(a, b, *numbers)
                taken |= {a, b}
    return found


def _common_start(keys: Sequence[Key]) -> Key:
    same = takewhile(lambda parts: len(set(parts)) == 1, zip(*keys, strict=False))
    return tuple(parts[0] for parts in same)


def _endings(layer: Layer) -> list[Key]:
    return [layer.key[start:] for start in range(1, len(layer.key))]


def _by_key(
    layers: Iterable[Layer], keys: Callable[[Layer], Iterable[Hashable]]
) -> dict[Hashable, list[Layer]]:
    found = defaultdict(list)
    for layer in layers:
        for key in keys(layer):
            found[key].append(layer)
    return found


Numbers = dict[Key, set[tuple[str, int]]]


def _numbers(layers: Sequence[Layer]) -> Numbers:
    """The numbered members of each list of layers, with the size of any that is a layer itself."""
    found: Numbers = defaultdict(set)
    for layer in layers:
        for place, part in enumerate(layer.key, 1):
            if part.isdigit():
                size = layer.main.size * (place == len(layer.key))
                found[layer.key[: place - 1]].add((part, size))
    return found


def _is_reliable(a: Layer, b: Layer, ours: Numbers, theirs: Numbers) -> bool:
    """Folding renumbers a list, and some ports count from 1."""
    shared = _common_start([a.key[::-1], b.key[::-1]])
    if a.main.size != b.main.size or (a.key != b.key and all(map(str.isdigit, shared))):
        return False
    lists = (
        (ours[a.key[:-depth]], theirs[b.key[:-depth]])
        for depth, part in enumerate(shared, 1)
        if part.isdigit()
    )
    return all(x <= y or y <= x for x, y in lists)


def kernels_before(norm: Layer, kernels: Sequence[Layer]) -> list[Layer]:
    """Those that the batch norm may follow, to judge by the names."""

    def nearness(kernel: Layer) -> tuple[float, ...]:
        a, b = kernel.key, norm.key
        if COUNTED_NORM.fullmatch("".join(norm.path[-1:])):
            return (len(_common_start([kernel.path, norm.path])),)
        same_numbers = re.findall(r"\d+", kernel.name) == re.findall(r"\d+", norm.name)
        return len(_common_start([a, b])), same_numbers, int(a[-1]) if _in_one_list(a, b) else -1

    def is_later(kernel: Layer) -> bool:
        return _in_one_list(kernel.key, norm.key) and int(kernel.key[-1]) > int(norm.key[-1])

    kernels = [kernel for kernel in kernels if not is_later(kernel)]
    nearest = max(map(nearness, kernels), default=None)
    return [kernel for kernel in kernels if nearness(kernel) == nearest]


def _in_one_list(a: Key, b: Key) -> bool:
    return a[:-1] == b[:-1] and a[-1].isdigit() and b[-1].isdigit()


def are_swapped(a: Layer, b: Layer, ports: Container[Key], originals: Container[Key]) -> bool:
    """Each has a sibling with the other's name, as if q were paired with k."""
    (*ours, x), (*theirs, y) = a.key, b.key
    differ = x != y and not (x.isdigit() or y.isdigit())
    return differ and (*ours, y) in ports and (*theirs, x) in originals


def without_numbers(name: str) -> str:
    return re.sub(r"\d+", "#", name)
