"""The HTTP endpoint on a loopback port, in a thread of the test's own process."""

import contextlib
import socket
import threading

import httpx

from prefect_tensorflow.serving.http.app import build_app
from prefect_tensorflow.serving.http.current_model import CurrentModel
from prefect_tensorflow.serving.http.recording import Recorder
from prefect_tensorflow.serving.http.server import server_for
from prefect_tensorflow.storage.workspace import Workspace


@contextlib.contextmanager
def client_of(spec, token=None, shadow=False, **limits):
    model = CurrentModel(workspace := Workspace.of(spec), spec)
    app = build_app(spec.name, model, token, Recorder.of(spec, workspace, model, shadow))
    server = server_for(app, **limits)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        (thread := threading.Thread(target=server.run, args=[[listener]])).start()
        try:
            with httpx.Client(base_url=f"http://127.0.0.1:{listener.getsockname()[1]}", timeout=60) as client:
                yield client
        finally:
            server.should_exit = True
            thread.join()
