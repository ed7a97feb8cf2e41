"""The pages, as a browser shows them."""

import json
import os
import re
import shutil
import subprocess
from html import unescape
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest

from lowrank_io.app import sections
from lowrank_io.app.page import Page
from psvm_mpi import PSVMClassifier, PSVMRegressor
from tests.launch import mf, psvm
from tests.psvm_mpi.reference import many_classes, signal, two_classes

HOSTILE = "<script>document.title='ran'</script>$x^$ 名"
HEBREW, SPACED = "$שלום<", "a\u00a0b\u3000c"
TITLE = "The Long Title of a Film, Part {} (1999)"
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
    rows, model, found = folder / "rows.csv", folder / "m.h5", {}

    def report(name, program, *data, **where):
        program("report", model, *data, "--output", folder / "page.html", **where)
        found[name] = (folder / "page.html").read_text(encoding="utf-8")

    table = pd.DataFrame(X, columns=["<b>", SPACED, *"cde"])
    table.assign(label=np.where(y > 0, HOSTILE, HEBREW)).to_csv(rows, index=False)
    psvm("tune", rows, "--y", "label", "--model", model, "--folds", 2, ranks=2)
    report("classes", psvm, rows, ranks=2)
    table = table.assign(price=3e5 + 1e5 * signal(X))
    table[100:].to_csv(rows, index=False)
    with pytest.warns(UserWarning, match="stopped"):
        svm = PSVMRegressor(refine="off", rank_ratio=0.3, max_iterations=3)
        svm.train(y="price", training_frame=table[:100]).save(model)
    report("values", psvm, rows)
    for count in (26, 35):
        clusters, codes = many_classes(1500, count)
        table = pd.DataFrame(clusters).add_prefix("x").assign(y=[f"class {n}" for n in codes])
        table.to_csv(rows, index=False)
        PSVMClassifier().train(y="y", training_frame=table[:700]).save(model)
        report(f"{count} classes", psvm, rows)

    titles = np.array([HOSTILE, *map(TITLE.format, range(99))])
    columns = (
        rng.integers(200, size=3000),
        titles[rng.zipf(1.3, 3000) % 100],
        rng.integers(1, 6, 3000),
    )
    ratings = pd.DataFrame(dict(zip(("user", "item", "rating"), columns, strict=True)))
    ratings[:2500].to_csv(rows, index=False)
    mf("train", rows, "--model", model)
    report("ratings", mf, ranks=2)
    mf("train", rows, "--model", model, "--algorithm", "bpr", "--n-epochs", 5)
    ratings[2500:].to_csv(rows, index=False)
    report("events", mf, rows, ranks=2)
    return found


EXPECTED = {
    "classes": [
        "ROC curve", "Confusion matrix", "★ was chosen", "Which columns matter",
        "to predict 'label'", "rows.csv, the training rows", "the commonest class alone",
        HOSTILE, HEBREW, SPACED,
    ],
    "values": [
        "Predicted against actual 'price'", "Residual trace against rank", "the mean alone",
        "Interior point convergence", "The solver stopped before",
    ],
    "26 classes": ["Confusion matrix", "The commonest confusions", "class 25"],
    "35 classes": ["The commonest confusions", "A matrix of 35 classes is too large"],
    "ratings": ["Learning curves", "Error by rating", "which flatter", "Part 0 (1999)"],
    "events": ["list length", "NDCG@10", "how active the user is", "how popular the item is"],
}  # fmt: skip


@pytest.mark.parametrize("name", EXPECTED)
def test_a_page_is_whole_and_users_text_stays_text(pages, name):
    page = Document(pages[name])
    text = "".join(page.texts)
    assert [part for part in [*EXPECTED[name], "By rank"] if part not in text] == []
    assert not {"script", "b"} & set(page.tags) and "\\xa0" not in text
    assert all(link.startswith("#") for link in page.links)
    assert ("the training rows" in text) == (name == "classes")


def test_the_times_add_up_and_include_the_search(pages):
    texts = Document(pages["classes"]).texts
    rows = texts[texts.index("Seconds", texts.index("Time")) + 1 :][:10]
    assert rows[::2] == ["read", "search", "fit", "other", "total"]
    *parts, total = map(float, rows[1::2])
    assert sum(parts) == pytest.approx(total, abs=0.03)


def test_tied_trials_get_one_shade_and_the_winner_is_marked():
    trials = [{"hyper_param": c, "auc": auc} for c, auc in ((1, 0.9), (10, 0.9), (100, 0.8))]
    page = Page("", [], [])
    sections.trials(page, {"metric": "auc", "best": trials[0], "trials": trials})
    best, tied, worse = re.findall(r"background:#\w{6}(\w\w)", page.html())
    assert best == tied > worse and re.search(r'class="best"[^>]*>★[^<]*<bdi>0.9<', page.html())


# Lists the tables that are cut off, the labels of a chart that touch, and where two glyphs stand.
INSPECTION = """<script>
const faults = [], box = element => element.getBoundingClientRect();
for (const figure of document.querySelectorAll("figure")) {
  if (figure.scrollWidth > figure.clientWidth + 1)
    faults.push("clipped: " + figure.innerText.slice(0, 30));
  const labels = [...figure.querySelectorAll("svg text")];
  labels.forEach((a, i) => labels.slice(0, i).forEach(b => {
    const [p, q] = [box(a), box(b)];
    const across = p.left < q.right - 1 && q.left < p.right - 1;
    if (across && p.top < q.bottom - 3 && q.top < p.bottom - 3)
      faults.push(`overlap: ${a.textContent} | ${b.textContent}`);
  }));
}
for (const name of document.querySelectorAll("bdi")) {
  const text = name.firstChild, range = document.createRange();
  const left = at => (range.setStart(text, at), range.setEnd(text, at + 1), box(range).left);
  if (text?.data === "$שלום<")
    faults.push(left(0) > left(1) && left(4) > left(5) ? "in order" : "reordered");
}
document.title = JSON.stringify([...new Set(faults)].sort());
</script>"""


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_in_a_browser_no_table_is_clipped_and_no_labels_overlap(pages, tmp_path):
    """One page with both faults shows that they would be found."""
    faulty = Page("", [], [])
    faulty.heat_map("Wide", ["", "a"], [["", "9" * 400]], [[0]])
    with faulty.chart("", "", "") as axes:
        axes.annotate("one", (0.5, 0.5))
        axes.annotate("two", (0.5, 0.5))
    (tmp_path / "all.html").write_text(
        "".join([*pages.values(), faulty.html(), INSPECTION]), "utf-8"
    )
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
    flags += [
        "--disable-background-networking",
        "--disable-component-update",
        "--window-size=1100,900",
    ]
    flags += [f"--user-data-dir={tmp_path}", *["--no-sandbox"] * (os.geteuid() == 0)]
    words = ["chromium", *flags, "--dump-dom", (tmp_path / "all.html").as_uri()]
    shown = subprocess.run(words, capture_output=True, encoding="utf-8", timeout=120, check=True)
    faults = json.loads(unescape(re.search("<title>(.*?)</title>", shown.stdout)[1]))
    assert [fault.split("\n")[0] for fault in faults] == [
        "clipped: Wide",
        "in order",
        "overlap: two | one",
    ]
