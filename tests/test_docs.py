"""The manual's Python example runs, and its links lead somewhere."""

import re
import subprocess
import sys

from support import ROOT


def test_the_python_example_runs(tmp_path):
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/auditing.md").read_text(), re.DOTALL)
    assert subprocess.run([sys.executable, "-c", code], cwd=tmp_path).returncode == 0


def test_links():
    for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md")):
        for link in re.findall(r"\]\(([\w./-]+)(?:#[\w-]+)?\)", page.read_text()):
            assert (page.parent / link).exists(), f"{page.name} links to {link}"
