"""The manual says what the product does."""

import re
import shlex
import shutil
import subprocess
import sys

import pytest
import yaml
from support import REPOSITORY, command

from prefect_tensorflow import Spec

PAGES = [REPOSITORY / name for name in ("README.md", "CHANGELOG.md", "examples/README.md")]
PAGES += sorted(REPOSITORY.glob("docs/**/*.md"))


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_the_readmes_commands_run(tmp_path, prefect_server):
    shutil.copy(REPOSITORY / "examples/penguins/penguins.csv", tmp_path)
    (tmp_path / "penguins.yaml").write_text(blocks(PAGES[0], "yaml")[0])
    lines = [shlex.split(line, comments=True) for block in blocks(PAGES[0], "sh") for line in block.splitlines()]
    for program, *arguments in lines:
        if program == "make":
            assert f"\n{arguments[0]}:" in (REPOSITORY / "Makefile").read_text()
        else:
            finished = command(*arguments, env=prefect_server.env, cwd=tmp_path)
            assert (program, finished.returncode) == ("prefect-tf", 0), finished.stderr
    assert (tmp_path / "runs/penguins/models/1/saved_model.pb").exists()
    assert len((tmp_path / "scored.csv").read_text().splitlines()) == 345


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(REPOSITORY)))
def test_a_pages_specs_are_valid_and_its_links_lead_somewhere(page):
    for block in blocks(page, "yaml"):
        Spec.parse({"name": "m", "data": {"train": "a.csv"}, "target": "y"} | yaml.safe_load(block), origin=block)
    for path, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_specs_reference_is_current():
    written = subprocess.check_output([sys.executable, REPOSITORY / "docs" / "write_reference.py"], text=True)
    assert written == (REPOSITORY / "docs" / "spec.md").read_text(), "Run `make docs`."
