"""The published survey, read from its page."""

import html
import json
import re
import zlib
from base64 import b64decode
from functools import cache

import pytest
from support import HAS_TRITON, NO_TRITON, ROOT, length, run_script

from weightcheck.reproduce.scripts import WITHOUT_A_GPU

PAGE = ROOT / "reports/survey.html"
LEADING = 10


@cache
def leading_scripts():
    page = PAGE.read_text("utf-8")
    pack = json.loads(zlib.decompress(b64decode(re.search(r"<template id=pack>(.*?)<", page)[1])))
    scripts = []
    for name in re.findall(r'<footer><a href="#(f-\w+)"', page)[:LEADING]:
        article = re.search(rf'id="{name}".*?</article>', page, re.DOTALL)[0]
        if packed := re.search(r"packed-script data-part=(\d+)", article):
            article = "".join(pack["passages"][k] for k in pack["parts"][int(packed[1])])
        scripts.append(html.unescape(re.search("<pre>(.*)</pre>", article, re.DOTALL)[1]))
    return scripts


def test_the_page_is_small_and_its_leading_scripts_are_short():
    assert PAGE.stat().st_size < 5_000_000
    pasted = [script.partition(WITHOUT_A_GPU)[0] for script in leading_scripts()]
    lengths = sorted(length(script) for script in pasted)
    assert len(lengths) == LEADING and lengths[LEADING // 2] <= 17 and lengths[-1] <= 25


@pytest.mark.slow
@pytest.mark.parametrize("place", range(LEADING))
def test_the_script_of_a_leading_finding_shows_its_fault(place, tmp_path):
    script = leading_scripts()[place]
    if WITHOUT_A_GPU in script and not HAS_TRITON:
        pytest.skip(NO_TRITON)
    run = run_script(script, tmp_path)
    assert run.stdout and re.fullmatch("AssertionError: .+", run.stderr.splitlines()[-1])
