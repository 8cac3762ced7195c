"""A frozen TorchScript module only numbers its weights. The text of its code says what they are."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace

from weightcheck.checkpoints.tensors import Tensor

KERNEL, NORM = ("", "weight", "bias"), ("", "weight", "bias", "running_mean", "running_var")
# What each argument is
SIGNATURES = {
    **{f"conv{kind}{rank}d": KERNEL for kind in ("", "_transpose") for rank in (1, 2, 3)},
    **dict.fromkeys(("_convolution", "_convolution_mode", "linear"), KERNEL),
    **dict.fromkeys(("batch_norm", "instance_norm"), NORM),
    **dict.fromkeys(("layer_norm", "group_norm"), ("", *KERNEL)),
    "embedding": ("embedding",),
}
CALL = re.compile(rf"torch\.({'|'.join(SIGNATURES)})\(")
AGAIN = re.compile(r"constants\.\w+@[\d,]+'")  # a layer that an earlier call has used
UNNAMED = re.compile(r"constants\.\d+")


def named(constants: Iterable[Tensor], code: str) -> Iterator[Tensor]:
    """As `constants.linear@8,9.bias`, if it is the bias in a call with the constants 8 and 9."""
    by_number = {tensor.name: tensor for tensor in constants}
    unused = dict(by_number)
    calls: Counter[str] = Counter()
    for call in CALL.finditer(code):
        kind, arguments = call[1], _arguments(code[call.end() : code.find("\n", call.end())])
        numbers = {
            role: number
            for role, argument in zip(SIGNATURES[kind], arguments, strict=False)
            if role and (number := argument.partition("CONSTANTS.c")[2]) in by_number
        }
        if kind == "_convolution" and arguments[6:7] == ["True"]:
            kind = "conv_transpose"
        layer = f"constants.{kind.strip('_')}@{','.join(numbers.values())}"
        for role, number in numbers.items():
            unused.pop(number, None)
            yield replace(by_number[number], name=layer + "'" * calls[layer] + f".{role}")
        calls[layer] += 1
    yield from (replace(tensor, name=f"constants.{number}") for number, tensor in unused.items())


def _arguments(text: str) -> list[str]:
    """Of the call whose bracket has just opened. What lies in further brackets is left out."""
    depth, outer = 0, ""
    for letter in text:
        depth += (letter in "([") - (letter in ")]")
        if depth < 0:
            break
        outer += letter * (not depth)
    return [argument.strip() for argument in outer.split(",")]
