"""A first call of a target that has --call or is a layer class, before anything is judged."""

from dataclasses import replace

from weightcheck.errors import UsageError
from weightcheck.impls.interface import Miscalled, Trouble
from weightcheck.processes.adapting import HOW_TO_BUILD
from weightcheck.processes.worker import Loaded
from weightcheck.processes.worker_pool import Session
from weightcheck.properties.operation import Bench
from weightcheck.properties.outcomes import OutOfPatience


def fitted(session: Session, bench: Bench, loaded: Loaded) -> tuple[Bench, Loaded]:
    target, case = session.target, next(bench.operation.cases(bench.setting))
    assert loaded.adaptation
    try:
        bench.run(bench.operation.call(case, bench.setting, "value"))
    except Miscalled as error:
        detail = error.detail.rpartition(" (")[0]
        if target.call:
            raise UsageError(f'--call "{loaded.adaptation.expression}" {detail}') from None
        built = f"{target.name}, built as {loaded.adaptation.expression},"
        raise UsageError(f"{built} {detail}. {HOW_TO_BUILD}") from None
    except (Trouble, OutOfPatience):
        pass
    return bench, replace(loaded, adaptation=session.adaptation())
