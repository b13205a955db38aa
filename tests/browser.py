"""The Prefect UI in headless Chromium."""

import contextlib
import os
from pathlib import Path

from servers import BUSY, program
from support import wait_for


@contextlib.contextmanager
def chromium(width=1280):
    """A page that can reach nothing but loopback and files."""
    from playwright.sync_api import sync_playwright

    path = program("chromium")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=path).new_page(viewport={"width": width, "height": 900})
        page.route(lambda url: not url.startswith(("http://127.0.0.1:", "file:")), lambda route: route.abort())
        page.set_default_timeout(30_000)
        yield page


def keep_picture(page, name):
    """Saves a wide and a narrow screenshot for a person to look at, if SCREENSHOTS names a folder."""
    if folder := os.environ.get("SCREENSHOTS"):
        size = page.viewport_size
        for width in (1280, 390):
            page.set_viewport_size({"width": width, "height": 2400})
            page.wait_for_timeout(500)
            page.screenshot(path=Path(folder) / f"{name}-{width}.png", full_page=True)
        page.set_viewport_size(size)


class Ui:
    """The UI of a Prefect server."""

    def __init__(self, page, server):
        self.page, self.url = page, f"{server.url}/v2"

    def open_form(self, deployment):
        self.page.goto(f"{self.url}/deployments/deployment/{deployment['id']}/run")
        self.page.get_by_text("The model's name").wait_for()

    def submit(self):
        """Submits the open form, and returns the run that it created."""

        def created_run():
            with self.page.expect_response("**/create_flow_run") as created:
                self.page.get_by_role("button", name="Submit").click()
            assert created.value.status in (201, BUSY), created.value.text()
            return created.value.ok and created.value.json()

        self.page.wait_for_timeout(1500)  # The form passes its values on after a pause.
        return wait_for(created_run, pause=1)

    def open_artifacts(self, run):
        self.page.goto(f"{self.url}/runs/flow-run/{run['id']}")
        self.page.get_by_role("tablist").get_by_text("Artifacts").click()

    def open_summary(self, run, title, words=None):
        """Goes from the run's page to its artifact with this title, and returns the text of that."""
        self.open_artifacts(run)
        self.page.get_by_role("link").filter(has_text=f"{title}:").first.click()
        return self.text_with(words or ("Output:" if title == "Prediction" else "Open the report"))

    def open_report(self):
        self.page.get_by_role("link", name="Open the report").click()
        return self.text_with("Distributions")

    def text_with(self, words):
        """Returns the text of the open artifact, once it has these words."""

        def text():
            self.page.wait_for_timeout(200)
            # Not the whole page, which shows the run's message, with many of the same words, before the artifact.
            shown = "".join(self.page.get_by_test_id("markdown-display").all_inner_texts())
            return words in shown and shown

        self.page.wait_for_url("**/artifacts/**")
        return wait_for(text, 30)
