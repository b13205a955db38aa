"""The folder `<root>/<name>`, in which all state of one model lives."""

from typing import Any, Self

from pydantic import Field

from prefect_tensorflow.errors import InvalidSpecError
from prefect_tensorflow.spec import Spec
from prefect_tensorflow.spec.paths import shown
from prefect_tensorflow.storage import lease
from prefect_tensorflow.storage.locations import Location
from prefect_tensorflow.storage.records import Document, Record

COPIES = "copies"
EXPERIMENTS = "experiments"


class Workspace(Record):
    """The folder's URL and credentials, for any process. It holds secrets, so it is never stored or logged."""

    url: str
    options: dict[str, dict[str, Any]] = Field({}, repr=False)
    staging_mb: int = 10_000
    lease_number: int | None = None
    """The number of the lease that this run holds, if it is a writer."""
    parent_url: str | None = None
    """For the workspace of a model's experiments: that of the model."""

    @classmethod
    def of(cls, spec: Spec, options: dict[str, dict[str, Any]] | None = None) -> Self:
        root = Location.of(spec.root, options)
        if root.is_http or spec.root.startswith("memory://"):
            raise InvalidSpecError("root: steps in several processes must write there. Use a folder or a bucket.")
        if root.is_local and root.url != root.path:
            raise InvalidSpecError(
                f"root: TensorFlow cannot use {shown(root.url)}, as it is not UTF-8. Set another root."
            )
        if missing := root.missing_bucket():
            raise InvalidSpecError(f"root: {missing}")
        url = f"{spec.root.rstrip('/')}/{spec.name}"
        return cls(url=url, options=options or {}, staging_mb=spec.storage.staging_mb)

    @property
    def folder(self) -> Location:
        return self.locate(self.url)

    @property
    def home(self) -> Location:
        """The folder with all that is written for the model, by its runs and by its experiments."""
        return self.locate(self.parent_url or self.url)

    def for_experiments(self) -> Self:
        """The workspace of the model's experiments. It has a lease of its own, and runs never look into it."""
        return self.replace(url=f"{self.url}/{EXPERIMENTS}", parent_url=self.url, lease_number=None)

    def __truediv__(self, path: str) -> Location:
        return self.folder / path

    def locate(self, url: str) -> Location:
        """The location of any URL, with this workspace's credentials."""
        return Location.of(url, self.options)

    def check_lease(self) -> None:
        """Raises if this workspace has taken a lease and no longer holds it."""
        if self.lease_number is not None:
            lease.check(self / lease.FOLDER, self.lease_number)

    def commit(self, path: str, document: Document) -> None:
        """Writes a document, unless another run has become the writer."""
        self.check_lease()
        (self / path).write(document.encoded())

    def copy_of(self, path: str) -> Location:
        """Where the second copy of a version's record or of a schema lies, from which a user can restore it."""
        return self / COPIES / path
