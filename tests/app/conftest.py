import tempfile
from contextlib import closing

import pytest
from browsing import CHROMIUM, Visitor
from playwright.sync_api import sync_playwright

from casdyf_basicsr.app import launch

FLAGS = "--disable-gpu --disable-quic --disable-background-networking --disable-component-update --disable-sync"


@pytest.fixture(scope="module")
def browser():
    with (
        sync_playwright() as driver,
        closing(driver.chromium.launch(executable_path=CHROMIUM, args=FLAGS.split())) as x,
    ):
        yield x


@pytest.fixture
def visit(browser):
    yield lambda url, **settings: Visitor(browser, url, **settings)
    for context in browser.contexts:
        context.close()


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """The system's temporary folder, as the app sees it."""
    (folder := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


@pytest.fixture
def start(scratch):
    started = []
    yield lambda *weights, port=0: started.append(launch(*weights, port=port, device="cpu")) or started[-1]
    for running in started:
        running.close()
