"""Where and how steps run. Nothing here changes a result, so nothing here is part of a fingerprint."""

from typing import Self

from pydantic import Field, model_validator

from prefect_tensorflow.errors import quoted
from prefect_tensorflow.spec.section import Section


class Beam(Section):
    """Where the Beam pipelines run."""

    runner: str = "local"
    """`local`, `dask`, `flink`, `spark`, or the name of any Beam runner, such as `DataflowRunner`."""
    workers: int | None = Field(None, ge=1)
    """Processes of the local runner. By default one for each core, when there is work enough."""
    address: str | None = None
    """Beam's job server for Flink or Spark, as `host:port`, or the Dask scheduler, as `tcp://host:port`."""
    options: dict[str, bool | int | float | str | list[str]] = {}
    """Beam pipeline options, for runners other than `local` and `dask`."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.runner == "dask" and self.address is None:
            raise ValueError("runner: dask needs an address.")
        if self.address is not None and self.runner not in ("dask", "flink", "spark"):
            raise ValueError(f"only the runners dask, flink and spark take an address, and not {quoted(self.runner)}.")
        if self.workers and self.runner != "local":
            raise ValueError("workers is for the local runner. A cluster decides its own size.")
        if self.options and self.runner in ("local", "dask"):
            raise ValueError(f"the {self.runner} runner takes no options.")
        return self


class Attempts(Section):
    """How often and how long a step is tried. Bad input is never tried again."""

    retries: int = Field(2, ge=0, le=50)
    """Further attempts after a fault of the machine or the network."""
    retry_delay_seconds: float = Field(2, ge=0)
    """The wait before the first retry."""
    backoff: float = Field(2, ge=1)
    """Each wait is this many times the one before."""
    timeout_seconds: float | None = Field(None, gt=0)
    """An attempt that takes longer is ended, and counts as a fault."""

    @property
    def delays(self) -> list[float]:
        """The seconds to wait before each retry."""
        return [self.retry_delay_seconds * self.backoff**retry for retry in range(self.retries)]


class TrainAttempts(Attempts):
    """How often, how long and where a training is tried, be it that of the candidate, a refit or a backtest."""

    deployment: str | None = Field(None, pattern=r"^[^/]+/[^/]+$")
    """Train in this deployment of `training_step_flow`, as in `train-step/gpu`, and so on its work pool."""
    concurrency_limit: str | None = None
    """The name of a global concurrency limit in Prefect. The training waits for a slot of it."""
    parallel_trials: int | None = Field(None, ge=1, le=64)
    """How many runs of the deployment share a search. By default one for each worker that is online in its pool."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.parallel_trials not in (None, 1) and not self.deployment:
            raise ValueError("parallel_trials needs a deployment, since one trial uses all cores of its machine.")
        return self


class Steps(Section):
    """Retries and timeouts of each step."""

    preprocess: Attempts = Attempts()
    validate_: Attempts = Field(Attempts(), alias="validate")
    train: TrainAttempts = TrainAttempts()
    evaluate: Attempts = Attempts()
    export: Attempts = Attempts()
    predict: Attempts = Attempts()

    def of(self, step: str) -> Attempts:
        """The settings of the step with this name. Judging a published model goes by those of `evaluate`."""
        shared = {"validate": "validate_", "refit": "train", "backtests": "train", "monitor": "evaluate"}
        return getattr(self, shared.get(step, step))


class Storage(Section):
    """Access to remote storage."""

    credentials: list[str] = []
    """Names of `StorageCredentials` blocks. Without any, each filesystem looks in the environment."""
    staging_mb: int = Field(10_000, ge=1)
    """How much local disk may hold copies of remote shards."""
