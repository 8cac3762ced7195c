"""The baseline of a run: what a GPU has written, and else what is known on the CPU."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from weightcheck.gate import baseline
from weightcheck.gate.baseline import RULES, Accepted, Baseline

BORROWED = "Known on the CPU."


def for_device(device: str, paths: Sequence[Path]) -> Baseline:
    """For each target and dtype, a GPU's entries beat a CPU's, and an earlier file a later."""
    files = list(map(baseline.read, paths))
    findings, measured, spoken_of = [], [], set()
    for source in dict.fromkeys([device, "cpu"]):
        for file in files:
            entries = [*file.findings, *file.measured]
            keys = {e.key for e in entries if e.device == source and e.key[:3] not in spoken_of}
            spoken_of |= {key[:3] for key in keys}
            accepted = [finding for finding in file.findings if finding.key in keys]
            if source == "cpu":
                findings += (_borrowed(finding, device) for finding in accepted)
            else:
                findings += accepted
                measured += (entry for entry in file.measured if entry.key in keys)
    return Baseline({}, findings, measured)


def _borrowed(finding: Accepted, device: str) -> Accepted:
    """It accepts the same property in the same corner, and only while its witness fails.

    A CPU's figures say nothing of a GPU. An entry of older rules would accept other faults too.
    """
    return replace(
        finding,
        device=device,
        reason=f"{BORROWED} {finding.reason or ''}".strip(),
        witness=replace(finding.witness, rules=RULES),
        extents=[],
    )
