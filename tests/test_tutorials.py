"""The README and each tutorial work as written, in an empty folder and with the built wheel.

A code block is a file if the sentence before it says "Save this as `NAME`" or "Add this to `NAME`". An `sh` block is
run. A `text` block holds lines that it prints, in which "..." stands for anything. Figures are exact, except for a
trained model's, which `TOLERANCES` lists.
"""

import contextlib
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import pytest
from browser import Ui, chromium, keep_picture
from servers import PrefectServer, free_ports, program, running
from support import REPOSITORY, wait_for

TUTORIALS = sorted(REPOSITORY.glob("docs/tutorials/*.md"))
WITH_ONE_SPEC = TUTORIALS[2:4]
BLOCK = re.compile(r"(?:(Save this as|Add this to) `([\w.]+)`:\n\n)?^```(\w+)\n(.*?)^```", re.DOTALL | re.MULTILINE)
DECIMAL = r"\b\d\.\d+"
# Another CPU rounds differently, so its model may answer a few rows differently. The tutorials test on as few as 58
# rows, or 43 with the positive label. Metrics that count rows may move by two of those, and the smooth ones by less.
TOLERANCES = {
    "auc": 0.015,
    "log_loss": 0.025,
    "average_precision": 0.025,
    "accuracy": 2.1 / 58,
    **dict.fromkeys(["precision", "recall", "f1"], 2.1 / 43),
    "probability of": 0.01,
}


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """An environment in which the wheel shadows the checkout."""
    folder = tmp_path_factory.mktemp("wheel")
    site, pip = folder / "site", [sys.executable, "-m", "pip", "-q"]
    subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", folder, REPOSITORY], check=True)
    subprocess.run([*pip, "install", "--no-index", "--no-deps", "--target", site, *folder.glob("*.whl")], check=True)
    path = os.pathsep.join(map(str, [site / "bin", Path(sys.executable).parent, *os.get_exec_path()]))
    env = {"PYTHONPATH": str(site), "PATH": path, "BROWSER": "true"}
    where = ["python", "-c", "import prefect_tensorflow; print(prefect_tensorflow.__file__)"]
    assert subprocess.check_output(where, cwd=folder, env=os.environ | env, text=True).startswith(str(site))
    return env


def figures_in(quoted):
    """What each decimal in a quoted line may be in the output, going by the name that stands before it."""
    for figure in re.finditer(DECIMAL, quoted):
        name = re.search(rf'\b({"|".join(TOLERANCES)})( for "\w+")?( is)? $', quoted[: figure.start()])
        yield pytest.approx(float(figure[0]), abs=TOLERANCES[name[1]]) if name else float(figure[0])


def shows(output, quoted):
    quoted = " ".join(quoted.split())
    parts = [map(re.escape, re.split(DECIMAL, part)) for part in quoted.split("...")]
    pattern = ".*?".join(f"({DECIMAL})".join(part) for part in parts)
    matches = (re.search(pattern, " ".join(line.split())) for line in output.splitlines())
    return any(list(map(float, match.groups())) == list(figures_in(quoted)) for match in matches if match)


class Reader:
    """Follows a tutorial, with free ports in place of the usual ones."""

    def __init__(self, folder, env, terminals):
        self.folder, self.logs, self.terminals, self.output = folder / "empty", folder, terminals, ""
        self.folder.mkdir()
        self.ports = dict(zip(("4200", "8000"), free_ports(2), strict=True))
        self.env = env | {
            "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(folder / "ui"),
            # Whatever `--port` says, the UI would look for the server at the usual one.
            "PREFECT_SERVER_UI_API_URL": f"http://127.0.0.1:{self.ports['4200']}/api",
        }

    def follow_page(self, page):
        for block in BLOCK.findall(page.read_text()):
            self.follow(*block)

    def follow(self, verb, name, language, text):
        text = re.sub(r"(?<=127\.0\.0\.1:)\d+", lambda port: str(self.ports[port[0]]), text)
        if name:
            with open(self.folder / name, "x" if verb == "Save this as" else "a") as file:
                file.write(text)
        elif language == "text":
            for line in text.splitlines():
                assert shows(self.output, line), f"{line}\nis not in\n{self.output}"
        elif exported := re.fullmatch(r"export (\w+)=(\S+)\n", text):
            self.env[exported[1]] = exported[2]
        elif text.endswith("# leave this running\n"):
            self.start(text.partition("#")[0])
        else:
            assert language == "sh"
            self.run(text)

    def run(self, script):
        status = re.search(r"# exits with status (\d)\n\Z", script)
        finished = subprocess.run(
            ["bash", "-ec", script],
            cwd=self.folder,
            env=os.environ | self.env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=300,
        )
        self.output = finished.stdout
        assert finished.returncode == (int(status[1]) if status else 0), f"{script}\n{self.output}"

    def start(self, line):
        prefect, api = self.ports.values()
        flags, port, route = {
            "prefect server": (f"--port {prefect}", prefect, "api/health"),
            "prefect-tf serve": ("", prefect, "api/deployments/name/monitor-model/churn"),
            "prefect-tf api": (f"--port {api}", api, "health"),
        }[" ".join(line.split()[:2])]
        log = self.logs / f"{line.split()[1]}.log"
        process = self.terminals.enter_context(running(["bash", "-c", line + flags], log, self.env, cwd=self.folder))

        def is_up():
            assert process.poll() is None, log.read_text()
            with contextlib.suppress(httpx.HTTPError):
                return httpx.get(f"http://127.0.0.1:{port}/{route}").is_success
            return False

        wait_for(is_up, 180, pause=0.3)


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.parametrize("page", [page for page in TUTORIALS if page not in WITH_ONE_SPEC], ids=lambda page: page.stem)
def test_a_tutorial_works_as_written(page, installed, tmp_path, request):
    if "curl" in page.read_text():
        program("curl")
    # The first does without a server, as a newcomer does. For the others, that would only add seconds to each command.
    env = installed | ({} if page == TUTORIALS[0] else request.getfixturevalue("prefect_server").env)
    with contextlib.ExitStack() as terminals:
        reader = Reader(tmp_path, env, terminals)
        reader.follow_page(page)
    assert list(reader.folder.glob("runs/*/models/1/saved_model.pb"))


@pytest.mark.slow
@pytest.mark.long
def test_the_tutorials_of_one_spec_work_as_written_and_the_job_goes_on_in_the_ui(installed, postgres, tmp_path):
    for name in ("curl", "psql", "chromium"):
        program(name)
    address = urlsplit(postgres.url)
    login = {"PGHOST": address.hostname, "PGPORT": str(address.port), "PGUSER": address.username}
    env = installed | login | {"PGPASSWORD": postgres.PASSWORD, "PREFECT_RUNNER_POLL_FREQUENCY": "1"}
    with contextlib.ExitStack() as terminals:
        reader = Reader(tmp_path, env | {"PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false"}, terminals)
        for page in WITH_ONE_SPEC:
            reader.follow_page(page)
        reader.run('psql -q shop -c "call next_month()"; prefect-tf run churn.yaml')

        server = PrefectServer(tmp_path, port=reader.ports["4200"])
        ui = Ui(terminals.enter_context(chromium()), server)

        def run_from_its_form(flow):
            ui.open_form(server.deployment(flow, "churn"))
            return server.finished(ui.submit())

        promotion = run_from_its_form("promote-model")
        assert promotion["state_name"] == "Published", promotion["state"]["message"]
        assert "Published version 5" in ui.open_summary(promotion, "Promotion")
        scoring = run_from_its_form("score")
        summary = ui.open_summary(scoring, "Scoring", "Output:")
        keep_picture(ui.page, "scoring")
        for words in ("Version 5", "2,000", "scores", "Drift", "monthly_fee"):
            assert words in summary
        reader.run('psql -At shop -c "select version, count(*) from scores where version = 5 group by version"')
        assert reader.output.strip() == "5|2000"
        assert "monthly_fee" in ui.open_summary(run_from_its_form("monitor-model"), "Monitoring")
        keep_picture(ui.page, "monitoring")


@pytest.mark.slow
@pytest.mark.long
def test_the_readmes_commands_work_as_written(installed, prefect_server, tmp_path):
    """`installed` stands for `pip install .`. CI itself runs `make test`, and test_command.py what `make run` does."""
    in_ci = (REPOSITORY / ".ci" / "run").read_text().splitlines()
    reader = Reader(tmp_path, installed | prefect_server.env, terminals=None)
    shutil.copy(REPOSITORY / "examples" / "penguins" / "penguins.csv", reader.folder)
    for _, _, language, text in BLOCK.findall((REPOSITORY / "README.md").read_text()):
        if language == "yaml":
            reader.follow("Save this as", "penguins.yaml", language, text)
        elif text.startswith("make "):
            assert {line.partition("#")[0].strip() for line in text.splitlines()} <= {"make run", *in_ci}
        else:
            reader.follow("", "", language, text)
    assert (reader.folder / "runs/penguins/models/1/saved_model.pb").exists()
    assert len((reader.folder / "scored.csv").read_text().splitlines()) == 345


@pytest.mark.parametrize(
    ("output", "quoted", "is_shown"),
    [
        ("first\nMetrics   auc 0.91, recall 0.5", "Metrics auc 0.9130, ...", True),
        ("Metrics auc 0.89", "Metrics auc 0.9130", False),
        ('recall for "true" is 0.72, at least 0.6', 'recall for "true" is 0.7442, at least 0.6', True),
        ('recall for "true" is 0.72, at least 0.61', 'recall for "true" is 0.7442, at least 0.6', False),
        ("average_precision 0.54", "average_precision 0.58", False),
        ("drift of 0.95", "drift of 0.96", False),
        ("Published version 2.", "Published version 1. ...", False),
    ],
)
def test_only_a_models_figures_may_differ_from_those_quoted(output, quoted, is_shown):
    assert shows(output, quoted) == is_shown
