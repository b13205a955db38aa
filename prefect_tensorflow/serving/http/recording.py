"""What the endpoint does with a request once it has the answer: it passes it to the log, and to the shadow."""

import itertools
import time
import uuid
from typing import Any, Self

from prefect_tensorflow.registry.versions import Version
from prefect_tensorflow.serving.http.current_model import CurrentModel
from prefect_tensorflow.serving.http.shadow import Shadow
from prefect_tensorflow.serving.log.layout import Request
from prefect_tensorflow.serving.log.writer import Answer, LogWriter
from prefect_tensorflow.serving.predictor import Scored
from prefect_tensorflow.spec import Spec
from prefect_tensorflow.storage.workspace import Workspace


class Recorder:
    """A server's log, and its shadow if it has one. A request pays only for being put into their queues."""

    def __init__(self, writer: LogWriter, shadow: Shadow | None) -> None:
        self.writer, self.shadow = writer, shadow
        self._server, self._numbers = uuid.uuid4().hex[:12], itertools.count(1)

    @classmethod
    def of(cls, spec: Spec, workspace: Workspace, model: CurrentModel, has_shadow: bool) -> Self | None:
        """Returns the recorder that the spec asks for, if it does."""
        if not spec.monitor.log:
            return None
        writer = LogWriter(workspace, spec.monitor.keep_days)
        return cls(writer, Shadow(workspace, model.load, writer) if has_shadow else None)

    def start(self) -> None:
        self.writer.start()
        if self.shadow:
            self.shadow.start()

    def add(self, version: Version, scored: Scored, content: bytearray) -> None:
        """Records what the version has answered to a request with this body."""
        if not (rows := len(scored.table)):
            return
        now = time.time()
        request = Request(f"{self._server}-{next(self._numbers)}", now, now, rows)
        self.writer.add(Answer(version, "served", request, scored.table, scored.parsed), len(content))
        if self.shadow:
            self.shadow.add(request, content)

    def close(self) -> None:
        """Writes all that is waiting."""
        if self.shadow:
            self.shadow.close()
        self.writer.close()

    def health(self) -> dict[str, Any]:
        """Its part of the answer to `GET /health`. That is open to all, so the causes are only in the server's log."""
        writer, shadow = self.writer, self.shadow
        counts = {"written_rows": writer.written_rows, "lost_rows": writer.lost_rows}
        health = {"log": {"status": "failing" if writer.problem else "ok", **counts}}
        if shadow:
            status = "failing" if shadow.problem else "ok" if shadow.staged else "idle"
            health["shadow"] = {"status": status, "missed_requests": shadow.missed_requests}
        return health
