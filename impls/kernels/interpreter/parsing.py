"""Reads Triton's IR, once its loops and conditions have become blocks and branches."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from math import prod
from typing import Any

import ml_dtypes
import numpy as np

IR_NAME = r"%[\w$.#-]+"
IR_TYPE = r"(?:tensor<((?:\d+x)*))?((?:!tt\.ptr<)*)(bf16|f8\w+|[fi]\d+)"
# Integers have no sign of their own: each instruction says how it reads them.
IR_DTYPES = {
    "i1": np.dtype(bool),
    **{f"i{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"f{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "f8E5M2": np.dtype(ml_dtypes.float8_e5m2),
    "f8E4M3FN": np.dtype(ml_dtypes.float8_e4m3fn),
}


@dataclass(frozen=True)
class TensorType:
    shape: tuple[int, ...]
    dtype: Any  # a pointer is an int64
    pointee: Any


@dataclass
class Instruction:
    name: str
    text: str  # between its name and its types
    operands: list[str]
    results: list[str]
    types: list[TensorType]  # as printed: those of operands, if any, and the result's last
    region: "Region" = field(default_factory=dict)  # how a reduction combines two elements

    def attribute(self, name: str) -> str:
        found = re.search(rf'\b{name} = "?(?:array<i32: )?([\w-]+(?:, \d+)*)', self.text)
        return found[1] if found else ""

    @property
    def kind(self) -> str:
        """The word after its name, such as a comparison's predicate."""
        return self.text.split()[0].rstrip(",")


@dataclass
class BasicBlock:
    parameters: dict[str, TensorType]
    instructions: list[Instruction] = field(default_factory=list)
    condition: list[str] = field(default_factory=list)  # if there are two exits, true first
    exits: list[tuple[str, list[str]]] = field(default_factory=list)  # labels, or "" to return


Region = dict[str, BasicBlock]  # by label, the entry first


def parse_kernel(text: str) -> Region:
    lines = (line.strip() for line in text.splitlines())
    head = next(line for line in lines if line.startswith("tt.func public"))
    return parse_region(head, lines)[0]


def parse_region(head: str, lines: Iterator[str]) -> tuple[Region, str]:
    """Its blocks, and the line that closes it."""
    region = {"^bb0": (block := block_from(head))}
    while not (line := next(lines)).startswith("}"):
        if line.startswith("^"):
            region[re.split(r"[(:]", line)[0]] = block = block_from(line)
        elif line.startswith("cf."):
            block.condition = re.findall(IR_NAME, line.partition("^")[0])
            exits = re.findall(r"(\^\w+)([^^]*)", line)
            block.exits = [(label, re.findall(IR_NAME, passed)) for label, passed in exits]
        elif re.match(r"[\w.]+\.return\b", line):
            block.exits = [("", re.findall(IR_NAME, line))]
        else:
            block.instructions.append(parse_instruction(line, lines))
    return region, line


def block_from(head: str) -> BasicBlock:
    parameters = re.findall(rf"({IR_NAME}): (\S+)", head)
    return BasicBlock({name: types_in(text)[0] for name, text in parameters})


def parse_instruction(line: str, lines: Iterator[str]) -> Instruction:
    region: Region = {}
    if line.endswith("({"):
        region, end = parse_region(next(lines), lines)
        line += end
    assigned, _, rest = line.partition(" = ") if line.startswith("%") else ("", "", line)
    name, text = re.split(r'[" ]', rest.lstrip('"') + " ", maxsplit=1)
    text, types = text.rsplit(" : ", 1) if " : " in text else (text, "")
    results = []
    for result, count in re.findall(rf"({IR_NAME})(?::(\d+))?", assigned):
        results += [f"{result}#{k}" for k in range(int(count))] if count else [result]
    operands = re.findall(IR_NAME, re.sub(r'"[^"]*"', "", text))
    return Instruction(name, text, operands, results, types_in(types), region)


def types_in(text: str) -> list[TensorType]:
    found = []
    for shape, pointers, element in re.findall(IR_TYPE, text):
        if element not in IR_DTYPES:
            raise NotImplementedError(f"the type {element} cannot be interpreted")
        chain = [*[IR_DTYPES["i64"]] * pointers.count("<"), IR_DTYPES[element], None]
        found.append(TensorType(tuple(map(int, shape.split("x")[:-1])), *chain[:2]))
    return found


def elements_in(instruction: Instruction) -> int:
    return max((prod(each.shape) for each in instruction.types), default=1)
