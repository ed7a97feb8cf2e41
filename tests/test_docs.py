"""The manual's commands and code run as written."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.launch import ENVIRONMENT, ROOT, python

# Pages that share a folder.
TOURS = {
    "readme": ["README.md", "docs/svm-algorithms.md"],
    "svm": ["docs/svm.md", "docs/coming-from.md"],
    "events": ["docs/recommender-events.md"],
    "recommender": ["docs/recommender.md", "docs/recommender-algorithms.md"],
}
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("tour", TOURS)
def test_the_examples_run(tour, tmp_path):
    assert python(ROOT / "examples/write_samples.py", tmp_path).returncode == 0
    text = "".join((ROOT / page).read_text() for page in TOURS[tour])
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    # Installing is what the Makefile has just done.
    blocks = [b for b in re.findall(r"```(sh|python)\n(.*?)```", text, re.S) if "make " not in b[1]]
    assert len(blocks) >= 3
    for language, code in blocks:
        result = subprocess.run(
            ["bash", "-ec", code] if language == "sh" else [sys.executable, "-c", code],
            cwd=tmp_path, env=os.environ | ENVIRONMENT | {"PATH": path}, timeout=240,
            stdin=subprocess.DEVNULL, capture_output=True, text=True,
        )  # fmt: skip
        assert result.returncode == 0, code + result.stderr


def test_the_options_page_is_current():
    assert python(ROOT / "docs/write_options.py").stdout == (ROOT / "docs/options.md").read_text()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []
