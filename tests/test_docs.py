"""The manual's Python blocks run, a page at a time, and its links lead somewhere."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.M | re.S)

pytestmark = pytest.mark.devices("cpu")


def program(page):
    """The page's Python blocks, each at the line where the page has it."""
    text, code = page.read_text(encoding="utf-8"), ""
    blocks = [block for block in BLOCK.finditer(text) if block[1] == "python"]
    assert len(blocks) == text.count("```python"), f"{page.name} has an indented or open block"
    for block in blocks:
        code += "\n" * (text.count("\n", 0, block.start(2)) - code.count("\n")) + block[2]
    return code


def prose(page):
    return BLOCK.sub("", page.read_text(encoding="utf-8"))


@pytest.mark.parametrize("page", list(filter(program, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    script, code = tmp_path / f"{page.stem}_md.py", program(page)
    script.write_text(code, encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    if "os.environ" in code or "multiprocessing" in code:  # these need a process of their own
        env = os.environ | {"XTENSOR_DEVICE": "cpu"}
        del env["SCIPY_ARRAY_API"]
        subprocess.run([sys.executable, script], env=env, check=True, timeout=300)
    else:
        runpy.run_path(str(script), run_name="__main__")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), f"{page.name} links to {path}"
        if anchor:
            headings = re.findall(r"^#+ (.*)", prose(target), re.M)
            anchors = [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
            assert anchor in anchors, f"{page.name} links to {path}#{anchor}"
