"""Labels for the sets of faulty and correct implementations."""

from dataclasses import dataclass, field

ALL = ("float16", "bfloat16", "float32", "float64")


@dataclass(frozen=True)
class Mark:
    op: str
    dtypes: tuple
    breaks: str | None = None  # the property that must fail
    elements: int = 4  # the most that its shrunk input may have
    options: dict = field(default_factory=dict)
    framework: str | None = None  # if the name of its file does not say
    cause: str = ""  # words that its diagnosis must contain
    explained_by: dict | None = None


def faulty(op, breaks="accuracy", dtype="float32", elements=4, **options):
    own = {
        key: options.pop(key) for key in ("framework", "cause", "explained_by") if key in options
    }
    return _marked(Mark(op, (dtype,), breaks, elements, options, **own))


def correct(op, dtypes=ALL, framework=None, **options):
    return _marked(Mark(op, dtypes, options=options, framework=framework))


def _marked(mark):
    def attach(function):
        function.mark = mark
        return function

    return attach
