"""Where a database is, with the secret that the spec only names."""

import os
from typing import Self

from pydantic import Field

from prefect_tensorflow.errors import InvalidSpecError
from prefect_tensorflow.spec.query import Database
from prefect_tensorflow.storage.records import Record


class Login(Record):
    """A database's URL and password, for any process. It holds secrets, so it is never stored or logged."""

    url: str = Field(repr=False)
    password: str | None = Field(None, repr=False)
    key: str = "data.query"
    """The key of the spec that names the database, for messages."""

    @classmethod
    def of(cls, place: Database, block_value: str | None = None, key: str = "data.query") -> Self:
        """The login for a query or a table. `block_value` is what the block that it names holds."""
        if place.block and not block_value:
            raise InvalidSpecError(f"{key}.block: the block is empty. Give it a password or a URL.")
        if place.password_env and place.password_env not in os.environ:
            raise InvalidSpecError(f"{key}.password_env: that variable is not set where the flow runs. Set it.")
        if place.database is None:
            return cls(url=(block_value or "").strip(), key=key)
        password = os.environ[place.password_env] if place.password_env else block_value
        return cls(url=place.database, password=password, key=key)
