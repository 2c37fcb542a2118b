import os
import re
import shutil
import subprocess
from base64 import b64decode
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from files import NAMES, changed, customers, fit, write

FEATURE, TARGET, LABEL = (
    "<img src=x onerror=alert(1)>",
    "</title><script>1</script>",
    "$\\x$ <b>日本",
)
OWN_TAGS = "html head meta title style body main h1 h2 p table thead tbody tr th td img"


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.text, self.drawings = set(), "", []
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        if tag == "img":
            svg = b64decode(dict(attributes)["src"].removeprefix("data:image/svg+xml;base64,"))
            self.drawings.append("".join(ElementTree.fromstring(svg).itertext()))

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    """A report and its summary, from a table with markup in every kind of name."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("report"))
        rows = changed(customers(), "outcome", {"kept": LABEL, "lost": "#\x01"}.get)
        write([[*NAMES[:3], FEATURE, *NAMES[4:6], TARGET], *rows[1:]])
        summary = fit("data.csv", "--target", TARGET, "--report", "report.html")
        return Path("report.html").resolve(), summary


def test_the_report_has_the_scores_and_keeps_markup_as_text(hostile):
    path, summary = hostile
    page = Page(path.read_text(encoding="utf-8"))
    assert page.tags == set(OWN_TAGS.split())
    assert FEATURE in page.text
    assert TARGET in page.text
    assert f"{summary['scores']['log_loss']['model']:#.4g}" in page.text
    assert len(page.drawings) == 4
    assert FEATURE in page.drawings[0]
    assert LABEL in page.drawings[0]


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on PATH")
def test_chromium_shows_every_plot_and_no_injected_element(hostile, tmp_path):
    # The report forbids scripts, so a page around it does the measuring.
    shutil.copy(hostile[0], tmp_path / "report.html")
    (tmp_path / "outer.html").write_text(
        """<iframe src="report.html" width="400" onload="const page = this.contentDocument;
        document.title = [page.querySelectorAll('script, b').length,
            [...page.images].map(image => +(image.naturalWidth > 0)).join(''),
            page.documentElement.scrollWidth <= 400].join()"></iframe>"""
    )
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync allow-file-access-from-files dump-dom"
    flags += " no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = ["chromium", *(f"--{flag}" for flag in flags.split())]
    command += [f"--user-data-dir={tmp_path / 'profile'}", (tmp_path / "outer.html").as_uri()]
    shown = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)
    assert re.findall("<title>(.*?)</title>", shown.stdout) == ["0,1111,true"]


def test_a_regression_on_a_matrix_names_its_features(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X = np.random.default_rng(0).normal(size=(40, 3))
    np.savez("data.npz", X=X, y=X[:, 2] + X[:, 0] / 4, feature_names=["weak", "idle", "strong"])
    fit("data.npz", "--report", "report.html")
    page = Page(Path("report.html").read_text(encoding="utf-8"))
    assert "was off by" in page.text
    assert re.findall("weak|idle|strong", page.drawings[0]) == ["strong", "weak", "idle"]


def test_a_table_too_small_to_test_says_so(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    summary = fit(write("x,y\n1.5,a\n2.5,b\n"), "--target", "y", "--report", "report.html")
    assert summary["scores"] == {}
    assert "has not been tested" in Path("report.html").read_text(encoding="utf-8")
