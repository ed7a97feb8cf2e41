"""The pages, as a browser shows them."""

import os
import shutil
import subprocess
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest

from tests.launch import mf, psvm
from tests.psvm_mpi.reference import signal, two_classes

HOSTILE = "<script>document.title='ran'</script>$x^$ 名"
X, y = two_classes(200)


class Document(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.texts = [], [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name.endswith(("src", "href"))]

    def handle_data(self, data):
        self.texts.append(data)


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("pages"), np.random.default_rng(0)
    rows, ratings, model = folder / "rows.csv", folder / "ratings.csv", folder / "m.h5"
    table = pd.DataFrame(X, columns=list("abcde")).assign(**{"<b>": 1})
    table.assign(label=np.where(y > 0, HOSTILE, "no")).to_csv(rows, index=False)
    psvm("tune", rows, "--y", "label", "--model", model, "--folds", 2, ranks=2)
    psvm("report", model, rows, "--output", folder / "classes.html", ranks=2)
    table.assign(label=signal(X)).to_csv(rows, index=False)
    psvm("train", rows, "--y", "label", "--model", model, "--task", "regress", "--rank-ratio", 0.1)
    psvm("report", model, rows, "--output", folder / "values.html")
    items = np.where(rng.random(3000) < 0.2, HOSTILE, rng.integers(50, size=3000).astype(str))
    columns = {
        "user": rng.integers(200, size=3000),
        "item": items,
        "rating": rng.integers(1, 6, 3000),
    }
    pd.DataFrame(columns).to_csv(ratings, index=False)
    mf("train", ratings, "--model", model)
    mf("report", model, "--output", folder / "ratings.html", ranks=2)
    return folder


EXPECTED = {
    "classes": ["ROC curve", "Precision against recall", "Confusion matrix", "C 100", HOSTILE],
    "values": [
        "Predicted against actual",
        "Residual trace against rank",
        "Interior point convergence",
    ],
    "ratings": [
        "Learning curves",
        "Error by rating",
        "Error by how active the user is",
        HOSTILE[:24],
    ],
}


def check(html, name):
    page = Document(html)
    assert {*EXPECTED[name], "By rank", "computing"} <= set(page.texts)
    assert "ran" not in page.texts and not {"script", "b"} & set(page.tags)
    assert all(link.startswith("#") for link in page.links)


@pytest.mark.parametrize("name", EXPECTED)
def test_a_page_is_whole_and_users_text_stays_text(pages, name):
    check((pages / f"{name}.html").read_text(encoding="utf-8"), name)


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
@pytest.mark.parametrize("name", ["classes", "ratings"])
def test_a_browser_opens_the_page(pages, tmp_path, name):
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
    flags += ["--disable-background-networking", "--disable-component-update"]
    flags += [f"--user-data-dir={tmp_path}", *["--no-sandbox"] * (os.geteuid() == 0)]
    words = ["chromium", *flags, "--dump-dom", (pages / f"{name}.html").as_uri()]
    shown = subprocess.run(words, capture_output=True, encoding="utf-8", timeout=120, check=True)
    check(shown.stdout, name)
