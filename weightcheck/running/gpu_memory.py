"""Huge arrays on a GPU: whether they fit, and whose turn it is among the workers that share it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from threading import Lock
from weakref import WeakKeyDictionary

from weightcheck.impls.interface import Call, Reply, Trouble
from weightcheck.processes.worker import Loaded
from weightcheck.processes.worker_pool import GPU_BYTES, Pool, Session
from weightcheck.properties.checks.claims import NO_MEMORY
from weightcheck.properties.engine import TensorOperation
from weightcheck.properties.operation import Bench
from weightcheck.properties.outcomes import Unsupported

SMALL = GPU_BYTES // 4  # arrays that fit in a worker's own share, with their temporaries
HEADROOM = 1.25  # times a call's arrays. A target that needs more runs out, which is reported.

NOT_SAMPLED = "{} was not checked beyond 2³¹ elements: it has no such shape that can be sampled."
NO_ROOM = (
    "{} was not checked beyond 2³¹ elements in {}: that needs about {}, and the GPU has {} for it."
)


@dataclass
class Gpu:
    memory: int = 0  # the most that a worker has reported, since a later one sees what others hold
    turn: Lock = field(default_factory=Lock)


GPUS = WeakKeyDictionary[Pool, Gpu]()


def with_gpu_memory(session: Session, bench: Bench, loaded: Loaded) -> tuple[Bench, Loaded]:
    """On a GPU, huge cases take turns. The deep profile gets its own, if there is room."""
    if loaded.device == "cpu":
        return bench, loaded
    gpu = GPUS.setdefault(session.pool, Gpu())
    gpu.memory = max(gpu.memory, loaded.memory)
    share = Share(session, gpu, bench.run)
    bench = replace(bench, run=share.run, room=share.room)
    if bench.setting.profile.name != "deep" or not isinstance(bench.operation, TensorOperation):
        return bench, loaded
    if note := _obstacle(session, bench, gpu):
        return bench, replace(loaded, notes=(*loaded.notes, note))
    return replace(bench, setting=replace(bench.setting, huge=True)), loaded


def _obstacle(session: Session, bench: Bench, gpu: Gpu) -> str:
    operation, setting, name = bench.operation, bench.setting, session.target.name
    if not (needs := [operation.bytes_held(x, setting) for x in operation.huge_cases(setting)]):
        return NOT_SAMPLED.format(name)
    need = HEADROOM * max(needs)
    if need <= (left := max(gpu.memory - GPU_BYTES * (session.pool.size - 1), 0)):
        return ""
    advice = " Try --jobs 1." * (need <= gpu.memory)
    return NO_ROOM.format(name, setting.format.name, _gib(need), _gib(left)) + advice


def _gib(size: float) -> str:
    return f"{size / 2**30:,.1f} GiB"


@dataclass
class Share:
    """One session's use of the GPU."""

    session: Session
    gpu: Gpu
    carry_out: Callable[[Call], Reply]
    has_turn: bool = False

    def run(self, call: Call) -> Reply:
        try:
            return self.carry_out(call)
        except Trouble as trouble:
            if self.has_turn or trouble.kind != "unsupported" or NO_MEMORY not in trouble.detail:
                raise
        with self.gpu.turn:  # another worker's huge arrays may have been in the way
            return self.carry_out(call)

    @contextmanager
    def room(self, need: int) -> Iterator[None]:
        if need <= SMALL or self.has_turn:
            yield
            return
        if 0 < self.gpu.memory < need:
            has = _gib(self.gpu.memory)
            raise Unsupported(f"the GPU would run {NO_MEMORY}, with {has} for about {_gib(need)}")
        with self.gpu.turn:
            self.has_turn, patience = True, dict(self.session.patience)
            try:
                yield
            except Unsupported:  # a case that is left out, if only for being slow, ends no audit
                self.session.patience = patience
                raise
            finally:
                self.has_turn = False
                self._give_memory_back()

    def _give_memory_back(self) -> None:
        """Allocators keep what is freed, and JAX's lets go only when its process ends."""
        session = self.session
        if session.worker and session.pool.size > 1:
            session.worker.kill()
            session.pool.give_back(session.worker)
            session.worker = None
