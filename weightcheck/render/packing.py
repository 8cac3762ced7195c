"""Keeps a large page small: its bulky parts are compressed, and unpacked when they are shown."""

import json
import re
import zlib
from base64 import b64encode
from collections import Counter

from markupsafe import Markup

PLAIN = 200_000  # characters of each kind, after which it is packed
LARGEST = 40_000  # packed bytes that one script may add; beyond them it is mostly arrays
IN_ALL = 1_500_000  # the same, for all scripts


class Pack:
    def __init__(self) -> None:
        self._passages: dict[str, int] = {}  # scripts share most of theirs
        self._parts: list[list[int]] = []
        self._plain: Counter[str] = Counter()
        self._of_scripts = 0

    def put(self, kind: str, html: Markup) -> Markup:
        """The markup itself while there is little of its kind, and else its placeholder."""
        if self._plain[kind] + len(html) <= PLAIN:
            self._plain[kind] += len(html)
            return html
        passages = self._passages
        self._parts.append([passages.setdefault(p, len(passages)) for p in _passages(html)])
        return Markup("<div class=packed-{} data-part={}></div>").format(kind, len(self._parts) - 1)

    def script(self, source: str) -> Markup | None:
        """None if there is no room for it."""
        html = Markup("<pre>{}</pre>").format(source)
        new = "".join(p for p in _passages(html) if p not in self._passages)
        size = len(zlib.compress(new.encode()))
        if size > LARGEST or self._of_scripts + size > IN_ALL:
            return None
        self._of_scripts += size
        return self.put("script", html)

    def __str__(self) -> str:
        data = {"passages": list(self._passages), "parts": self._parts}
        return b64encode(zlib.compress(json.dumps(data).encode())).decode()


def _passages(html: Markup) -> list[str]:
    return re.split(r"(?<=\n\n)(?=\S)", str(html))
