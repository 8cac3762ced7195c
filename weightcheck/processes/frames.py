"""The part of a traceback that tells users where their own code failed."""

import sysconfig
from pathlib import Path
from traceback import FrameSummary, extract_tb, format_list

SHOWN = 3  # frames
OURS = Path(__file__).parents[1]
STANDARD = Path(sysconfig.get_path("stdlib"))
IMPORTLIB = STANDARD / "importlib"


def last_frames(error: BaseException) -> list[str]:
    """The lines of the user's last frames, and of the library's that raised below them."""
    frames = [frame for frame in extract_tb(error.__traceback__) if not _is_machinery(frame)]
    own = [frame for frame in frames if not _is_installed(frame)] or frames
    if not frames:
        return []
    shown = own[-SHOWN:] + frames[-1:] * (frames[-1] is not own[-1])
    return "".join(format_list(shown)).splitlines()


def _is_machinery(frame: FrameSummary) -> bool:
    folders = Path(frame.filename).parents
    return frame.filename.startswith("<frozen ") or OURS in folders or IMPORTLIB in folders


def _is_installed(frame: FrameSummary) -> bool:
    path = Path(frame.filename)
    return path.is_relative_to(STANDARD) or bool({"site-packages", "dist-packages"} & {*path.parts})
