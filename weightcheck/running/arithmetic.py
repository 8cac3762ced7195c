"""The matrix products and convolutions of a GPU: how they are judged, and what is said of them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from weightcheck.planning.tasks import Task
from weightcheck.processes.worker import Loaded
from weightcheck.properties.engine import TensorOperation
from weightcheck.report.records import Finding

IN_TF32 = (
    "{} was judged with matmul=tf32, since TF32 is in force for {}. "
    "--set matmul=exact holds it to float32's own precision."
)
OVERRULED = "{} was judged with matmul=exact as declared, although TF32 is in force for {}."
TRANSFORMS = (
    "If {} calls a library's convolution, that may have chosen Winograd's method or an FFT. There "
    "an output errs by the size of its neighbours, which no budget here allows for. To tell, "
    "audit it with a matrix product in the convolution's place."
)


def as_in_force(task: Task, loaded: Loaded) -> Task:
    """With TF32 where the target's framework or kernel may use it, unless the user has said."""
    if "matmul" in task.declared or not _in_tf32(task, loaded):
        return task
    convention = replace(task.setting.convention, matmul="tf32")
    return replace(task, setting=replace(task.setting, convention=convention))


def notes(task: Task, loaded: Loaded, findings: Sequence[Finding]) -> Iterator[str]:
    target, steps = task.target, " and ".join(_in_tf32(task, loaded))
    wrong = [f for f in findings if f.mismatch and f.severity == "error"]
    if steps and "matmul" not in task.declared:
        yield IN_TF32.format(target.name, steps)
    elif steps and task.setting.convention.matmul == "exact" and wrong:
        yield OVERRULED.format(target.name, steps)
    if loaded.executed == "gpu" and _convolves(task) and any(not f.explained_by for f in wrong):
        yield TRANSFORMS.format(target.name)


def _in_tf32(task: Task, loaded: Loaded) -> list[str]:
    """The steps of this operation that may be. A convolution may be written as a matrix product."""
    steps = ["matmul", "tl.dot", *["convolution"] * _convolves(task)]
    return [step for step in steps if step in loaded.tf32 and "matmul" in task.operation.keys]


def _convolves(task: Task) -> bool:
    return isinstance(task.operation, TensorOperation) and task.operation.convolves
