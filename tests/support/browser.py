"""The real dashboard command, and a real Chromium to look at it."""

import re
import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from tests.support import runs

_OFFLINE = (
    "--disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
)


@contextmanager
def dashboard(*arguments, **variables):
    """A process with `url` and `said`, its first line. It must stop cleanly, with no traceback."""
    process = runs.start("dashboard", *arguments, "--port=0", env=runs.environment(**variables))
    try:
        while "the dashboard is at" not in (line := process.stdout.readline()):
            assert line, "the dashboard did not start"
        process.said, process.url = line, re.search(r"http://[^/]+/", line)[0]
        yield process
    finally:
        process.terminate()
        output = runs.finish(process)
    assert "Traceback" not in output, output


@contextmanager
def chromium():
    program = shutil.which("chromium")
    assert program, "these tests need chromium on PATH"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=_OFFLINE.split())
        yield browser
        browser.close()


def show(page, address):
    """Go to a view such as "rollouts?q=word", and wait until it is drawn."""
    page.evaluate(
        """(address) => new Promise((done) => {
            document.querySelector(".content")?.remove();
            history.pushState(null, "", `#/${address}`);
            dispatchEvent(new Event("hashchange"));
            const look = () => requestAnimationFrame(
                document.querySelector(".content[aria-busy=false]") ? done : look
            );
            look();
        })""",
        address,
    )
