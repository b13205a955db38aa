"""Where a query's database is, with the secret that the spec only names."""

import os
from typing import Self

from pydantic import Field

from prefect_tensorflow.errors import InvalidSpecError
from prefect_tensorflow.spec.query import Query
from prefect_tensorflow.storage.records import Record


class Login(Record):
    """A database's URL and password, for any process. It holds secrets, so it is never stored or logged."""

    url: str = Field(repr=False)
    password: str | None = Field(None, repr=False)

    @classmethod
    def of(cls, query: Query, block_value: str | None = None) -> Self:
        """The login for a query. `block_value` is what the block that it names holds."""
        if query.block and not block_value:
            raise InvalidSpecError("data.query.block: the block is empty. Give it a password or a URL.")
        if query.password_env and query.password_env not in os.environ:
            raise InvalidSpecError("data.query.password_env: that variable is not set where the flow runs. Set it.")
        if query.database is None:
            return cls(url=(block_value or "").strip())
        return cls(url=query.database, password=os.environ[query.password_env] if query.password_env else block_value)
