"""Child processes and their fork servers."""

import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
from servers import is_gone, running
from support import spec_in, wait_for

from prefect_tensorflow.errors import InvalidDataError, StepFailedError
from prefect_tensorflow.execution import children, fork_servers
from prefect_tensorflow.execution.children import ChildFunction
from prefect_tensorflow.steps import evaluate, file_scoring, preprocess, sources, train

pytestmark = pytest.mark.slow
SCRIPT = f"""
import sys
sys.path.append({str(Path(__file__).parent)!r})
from prefect_tensorflow.execution.children import ChildFunction, call
"""
AS_COMMAND = """
from prefect_tensorflow.execution import fork_servers, server_processes
server_processes.allow_forks()
fork_servers.start_as_forks()
"""


def call(name, deadline=None, **arguments):
    return children.call(ChildFunction(f"jobs:{name}"), arguments, deadline)


def processes_in(file):
    return [psutil.Process(int(pid)) for pid in wait_for(lambda: file.exists() and file.read_text().split())]


def test_each_job_has_a_process_of_its_own_from_one_server():
    first, second = call("surroundings"), call("surroundings")
    assert first["server"] == second["server"]
    assert first["pid"] != second["pid"]
    assert first["random"] != second["random"]
    assert not psutil.pid_exists(first["pid"])
    assert not os.path.exists(first["temporary"])


def test_a_job_sees_the_callers_present_folder_path_modules_and_prefect_settings(tmp_path, monkeypatch):
    server = call("surroundings")["server"]
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PREFECT_API_KEY", "new")
    for value in (1, 22):
        (tmp_path / "edited.py").write_text(f"VALUE = {value}")
        seen = call("surroundings", module="edited")
        assert seen["value"] == value
    assert seen["server"] == server
    assert seen["folder"] == str(tmp_path)
    assert seen["environment"]["PREFECT_API_KEY"] == "new"
    monkeypatch.delenv("PREFECT_API_KEY")
    assert "PREFECT_API_KEY" not in call("surroundings")["environment"]


def test_a_variable_that_an_import_may_read_gets_a_new_server(monkeypatch):
    earlier = call("surroundings")["server"]
    monkeypatch.setenv("READ_AT_IMPORT", "now")
    assert call("surroundings")["at_import"] == "now"
    assert not psutil.pid_exists(earlier)


def test_only_a_function_that_uses_gpus_sees_them(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3")
    for uses_gpu, visible in [(False, "-1"), (True, "3")]:
        seen = children.call(ChildFunction("jobs:surroundings", uses_gpu), {}, None)
        assert seen["environment"]["CUDA_VISIBLE_DEVICES"] == visible


def test_messages_and_results_of_any_size_reach_callers_in_several_threads(messages):
    texts = [letter * 1_000_000 for letter in "abc"]
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(lambda text: call("talk", text=text), texts)) == texts
    assert sorted(messages) == [*texts, "halfway", "halfway", "halfway"]


def test_each_way_to_fail_is_named_and_leaves_the_server_alone():
    server = call("surroundings")["server"]
    for how, kind, words in [
        ("data", InvalidDataError, "^bad rows$"),
        ("bug", StepFailedError, "KeyError: 'column'"),
        ("exit", StepFailedError, "exit status 7.\nlast words"),
        (f"{signal.SIGKILL:d}", StepFailedError, "killed, perhaps for lack of memory"),
        (f"{signal.SIGUSR1:d}", StepFailedError, "signal SIGUSR1.\nlast words"),
    ]:
        with pytest.raises(kind, match=words):
            call("fail", how=how)
    assert call("surroundings")["server"] == server


def test_a_failed_import_is_shown_and_a_dead_server_is_started_again():
    with pytest.raises(StepFailedError, match="No module named 'absent'"):
        children.call(ChildFunction("absent:function"), {}, None)
    server = psutil.Process(call("surroundings")["server"])
    server.kill()
    wait_for(lambda: is_gone(server) and server.num_threads() == 1)
    assert call("surroundings")["server"] != server.pid


def test_the_deadline_ends_the_job_and_all_that_it_started(tmp_path):
    call("surroundings")
    with ThreadPoolExecutor() as pool:
        attempt = pool.submit(call, "hang", time.monotonic() + 2, file=str(tmp_path / "ids"))
        started = processes_in(tmp_path / "ids")
        with pytest.raises(StepFailedError, match="ran out of time"):
            attempt.result()
    wait_for(lambda: all(map(is_gone, started)), 2)


@pytest.mark.skipif(sys.platform != "linux", reason="Only there does the command fork its servers.")
@pytest.mark.parametrize(
    ("start", "inherited"),
    [
        (AS_COMMAND, True),
        (AS_COMMAND.replace("server_processes.allow_forks()", ""), False),
        (f"import threading; threading.Thread(target=threading.Event().wait, daemon=True).start(){AS_COMMAND}", False),
    ],
    ids=["command", "program", "command with a thread"],
)
def test_only_the_commands_servers_inherit_its_imports(start, inherited):
    script = f"{SCRIPT}import wave\n{start}print(call(ChildFunction('jobs:has_imported'), {{'module': 'wave'}}, None))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == f"{inherited}\n"


@pytest.mark.parametrize("start", ["", AS_COMMAND], ids=["program", "command"])
def test_a_script_needs_no_main_guard_and_its_death_leaves_nothing(tmp_path, start):
    script = f"{SCRIPT}{start}print('ran', flush=True)\ncall(ChildFunction('jobs:hang'), {{'file': 'ids'}}, None)"
    (tmp_path / "script.py").write_text(script)
    (temporary := tmp_path / "t").mkdir()
    with running([sys.executable, "script.py"], tmp_path / "log", {"TMPDIR": str(temporary)}, cwd=tmp_path) as caller:
        processes_in(tmp_path / "ids")
        tree = psutil.Process(caller.pid).children(recursive=True)
        caller.kill()
        wait_for(lambda: all(map(is_gone, tree)), 8)
    assert (tmp_path / "log").read_text() == "ran\n"
    assert not list(temporary.iterdir())


def test_a_callers_death_during_the_servers_import_leaves_nothing(tmp_path):
    (tmp_path / "slow.py").write_text("import time\nopen('importing', 'w').close()\ntime.sleep(100)")
    (tmp_path / "script.py").write_text(f"{SCRIPT}call(ChildFunction('slow:function'), {{}}, None)")
    (temporary := tmp_path / "t").mkdir()
    with running([sys.executable, "script.py"], tmp_path / "log", {"TMPDIR": str(temporary)}, cwd=tmp_path) as caller:
        wait_for((tmp_path / "importing").exists)
        tree = psutil.Process(caller.pid).children(recursive=True)
        caller.kill()
        wait_for(lambda: all(map(is_gone, tree)), 8)
    assert not list(temporary.iterdir())


def test_other_processes_use_a_shared_server_and_their_own_once_it_is_dead():
    def server_of_another_process():
        script = f"{SCRIPT}print(call(ChildFunction('jobs:surroundings'), {{}}, None)['server'])"
        return int(subprocess.check_output([sys.executable, "-c", script], env=os.environ | shared))

    shared = fork_servers.share()
    server = psutil.Process(server_of_another_process())
    assert server.ppid() == os.getpid()
    server.kill()
    assert server_of_another_process() != server.pid


def test_a_shared_server_is_not_used_after_the_packages_code_has_changed(tmp_path):
    shutil.copytree(Path(children.__file__).parents[1], tmp_path / "prefect_tensorflow")
    (tmp_path / "job.py").write_text(f"{SCRIPT}print(call(ChildFunction('jobs:surroundings'), {{}}, None)['server'])")
    script = f"""{SCRIPT}
import os, subprocess
from prefect_tensorflow.execution import fork_servers
os.environ.update(fork_servers.share())
for is_edited in (False, False, True):
    if is_edited:
        os.utime("prefect_tensorflow/errors.py")
    subprocess.run([sys.executable, "job.py"])
"""
    first, second, after_edit = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path).split()
    assert first == second
    assert after_edit != first


def test_only_one_server_has_tensorflow_and_no_import_makes_it_look_for_devices(tmp_path):
    light = [preprocess.HEAVY_HALF, sources._TAKE_SNAPSHOT]
    heavy = [
        train.heavy_half(spec_in(tmp_path)),
        evaluate.HEAVY_HALF,
        file_scoring._EVALUATE_FILES,
        file_scoring._PREDICT_FILES,
    ]
    for function in light + heavy:
        children.warm_up(function)
    for uses_tensorflow in (False, True):
        seen = children.call(ChildFunction("jobs:libraries", uses_tensorflow=uses_tensorflow), {}, None)
        assert seen == {"has_tensorflow": uses_tensorflow, "has_seen_devices": False}
