"""The body of a short script for an embedding: the table, the lookup, and both values."""

import re

from weightcheck.impls.interface import Framework
from weightcheck.properties.outcomes import Violation
from weightcheck.reproduce.literals import literal
from weightcheck.reproduce.writing import Pen, checked, concluded, held_to

OF_A_ROW = re.compile(r"within\(facts\['(table|rows)'\]\.astype\(float\), low, high\)")


def looking_up(framework: Framework, pen: Pen, violation: Violation) -> list[str]:
    (table,), given, writer = violation.call.inputs, dict(violation.call.parameters), pen.writer
    dtype = writer.dialect.dtype_of(writer.dialect.indices)
    indices = writer.dialect.array.format(
        values=given["indices"], dtype=dtype, device=writer.device
    )
    arguments = f"table, indices, {literal(given['p'])}, {literal(given['maxnorm'])}"
    steps, result = pen.calling(arguments, {"table": table.values})
    action = [*steps, f"rows{', table' * (not framework.mutable)} = {result}"]
    inputs = [f"table = {writer.operand(table)}", f"indices = {indices}"]
    if (found := OF_A_ROW.fullmatch(violation.assertion)) and (mismatch := violation.mismatch):
        look = held_to(f"{found[1]}{list(mismatch.index)}.item()", mismatch)
        return [*inputs, *checked(action, look, violation)]
    return [*inputs, *concluded(action, violation, "rows")]
