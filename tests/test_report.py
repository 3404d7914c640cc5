"""report.html in a real browser."""

import shutil

import numpy as np
import pytest
from conftest import NAMES, edit_mat, train

HOSTILE = ["<b>x</b>", "=1+1", "$a_b$ $\\bad{$", '"><script>document.title="owned"</script>' + "long" * 30]
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture(scope="module")
def page(settings, benchmark, tmp_path_factory):
    from playwright.sync_api import sync_playwright

    root = shutil.copytree(benchmark, tmp_path_factory.mktemp("hostile") / "data")
    edit_mat(root / "xlsa17/data/CUB/att_splits.mat", allclasses_names=lambda _: np.array(NAMES[:8] + HOSTILE, object))
    (root / "CUB/attributes.txt").write_text("\n".join(HOSTILE[:3]))
    train("cub", settings, root / "run", data__root=root, train__epochs=2)
    with sync_playwright() as playwright:
        program = shutil.which("chromium") or shutil.which("google-chrome")
        page = playwright.chromium.launch(executable_path=program, args=QUIET).new_page()
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(url := (root / "run/report.html").as_uri())
        assert [request for request in requests if not request.startswith("data:")] == [url]
        yield page


@pytest.mark.parametrize("width", [1280, 360])
@pytest.mark.slow
def test_every_section_shows_and_fits(page, width):
    page.set_viewport_size({"width": width, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    for section in ("curves", "confusions", "attention", "tsne"):
        widths = page.eval_on_selector_all(f"#{section} img", "all => all.map(i => i.naturalWidth && i.clientWidth)")
        assert widths and min(widths) > 50, section
    assert "protocol validate" in page.inner_text("#scores")


@pytest.mark.slow
def test_names_stay_text(page):
    assert set(HOSTILE) <= set(page.locator("#classes td").all_text_contents())
    assert set(HOSTILE[:3]) <= set(page.locator("#attention figcaption").all_text_contents())
    assert not page.locator("script").count() and page.title() != "owned"
