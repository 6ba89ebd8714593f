"""Takes a picture of the dashboard, such as the README's.

python -m tests.screenshot docs/dashboard.png RUN... [--view "compare?metric=score"] [--dark] [--height 1000]
"""

import argparse

import httpx

from tests.support.browser import chromium, dashboard, show
from tests.support.runs import wait_until


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.screenshot")
    parser.add_argument("picture")
    parser.add_argument("runs", nargs="+", metavar="RUN", help="The first is the one on show.")
    parser.add_argument("--view", default="curves", help="What follows #/ in the address.")
    parser.add_argument("--dark", action="store_true")
    parser.add_argument("--height", type=int, default=940)
    options = parser.parse_args()
    with dashboard(*options.runs) as server, chromium() as browser:

        def read_runs():
            return httpx.get(f"{server.url}api/runs").json()["runs"]

        wait_until(lambda: not any(run["reading"] for run in read_runs()), "the logs to be read")
        page = browser.new_page(
            viewport={"width": 1360, "height": options.height},
            device_scale_factor=1.5,
            color_scheme="dark" if options.dark else "light",
        )
        page.goto(server.url)
        view, _, query = options.view.partition("?")
        show(page, f"{view}?run={read_runs()[0]['key']}&{query}")
        page.screenshot(path=options.picture)


if __name__ == "__main__":
    main()
