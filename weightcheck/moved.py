"""Keeps the import paths of earlier releases working."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

# Both are relative to `weightcheck`.
MOVED = {
    "checkpoints.command": "cli.checkpoint",
    "commands": "cli.shared",
    "crosscheck": "running.crosscheck",
    "examination": "running.examination",
    "examiner": "processes.auditor",
    "examiners": "processes.auditor_pool",
    "files": "report.files",
    "findings": "running.findings",
    "impls.fences": "impls.guard_bands",
    "inspection": "processes.inspection",
    "job": "planning.job",
    "listing": "cli.listing",
    "literals": "reproduce.literals",
    "loading": "processes.loading",
    "models.command": "cli.model",
    "options": "planning.options",
    "oracles.batch_norm": "oracles.ops.batch_norm",
    "oracles.convolution": "oracles.primitives.convolution",
    "oracles.elementwise": "oracles.ops.modifiers",
    "oracles.folding": "oracles.ops.folding",
    "oracles.layers": "oracles.ops.layers",
    "oracles.norms": "oracles.primitives.norms",
    "oracles.renorm": "oracles.ops.renorm",
    "oracles.resnet_unit": "oracles.ops.resnet_unit",
    "oracles.weight_norm": "oracles.ops.weight_norm",
    "oracles.written": "oracles.primitives.elementary",
    "outcome": "running.outcome",
    "outputs": "report.destinations",
    "plan": "planning.tasks",
    "plugins": "planning.plugins",
    "probing": "running.probing",
    "progress": "cli.progress",
    "properties.accuracy": "properties.checks.accuracy",
    "properties.conduct": "properties.checks.conduct",
    "properties.renorm": "properties.ops.renorm",
    "properties.weight_norm": "properties.ops.weight_norm",
    "properties.written": "properties.ops.written",
    "quoting": "reproduce.quoting",
    "records": "report.report",
    "render.digest": "report.digest",
    "render.faults": "report.faults",
    "replay": "running.replay",
    "runner": "running.runner",
    "schema": "report.schema",
    "script_helpers": "reproduce.helpers",
    "scripts": "reproduce.scripts",
    "storage": "report.storage",
    "streams": "cli.streams",
    "tally": "running.tally",
    "terminal": "report.terminal",
    "verdict": "report.verdict",
    "wording": "report.wording",
    "worker": "processes.worker",
    "workers": "processes.worker_pool",
}


class Redirect:
    """A finder and loader, which gives the very module from its new place."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        package, _dot, path = name.partition(".")
        return ModuleSpec(name, self) if package == __package__ and path in MOVED else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        path = MOVED[module.__name__.partition(".")[2]]
        sys.modules[module.__name__] = import_module(f"{__package__}.{path}")
