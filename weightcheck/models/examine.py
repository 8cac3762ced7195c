"""Has each model surveyed in a worker of its own, one after the other."""

from weightcheck.errors import UsageError, one_of
from weightcheck.impls.interface import Accident, Trouble
from weightcheck.models.report import ModelReport, judge
from weightcheck.models.survey import Survey
from weightcheck.oracles.schemes import DEFAULTS
from weightcheck.planning.options import check_timeout
from weightcheck.processes.worker import SurveyRequest
from weightcheck.processes.worker_pool import FRUGAL, Worker

MOST_SEEDS = 4096


def examine(
    source: str,
    against: str | None,
    expect: str | None,
    seed: int,
    seeds: int | None,
    timeout: float,
) -> ModelReport:
    if expect is not None:
        one_of("scheme", expect, DEFAULTS)
    if seeds is not None and not 1 <= seeds <= MOST_SEEDS:
        raise UsageError(f"--seeds must be from 1 to {MOST_SEEDS}, not {seeds}")
    check_timeout(timeout)
    sources = [source] if against is None else [source, against]
    for each in sources:
        if not all(each.rpartition(":")):
            raise UsageError(f"{each!r} must have the form file.py:factory or module:factory")
    # Other seeds for the second model, so that the two samples are independent.
    requests = (SurveyRequest(each, seed + k * MOST_SEEDS, seeds) for k, each in enumerate(sources))
    return judge(
        [(request.source, _survey(request, timeout)) for request in requests], expect, seed
    )


def _survey(request: SurveyRequest, timeout: float, retries: int = 1) -> Survey:
    worker = Worker(request.source, FRUGAL)
    try:
        survey: Survey = worker.ask(request, timeout)
    except Trouble as trouble:
        if isinstance(trouble, Accident) and retries:
            return _survey(request, timeout, retries - 1)
        raise UsageError(f"cannot build {request.source}: it {trouble.detail}") from None
    finally:
        worker.kill()
        worker.connection.close()
    return survey
