"""A database, rows from it, and the refusal of passwords in a spec."""

import re
from pathlib import Path
from typing import Any, Self
from urllib.parse import unquote, unquote_plus

from pydantic import field_validator, model_validator

from prefect_tensorflow.spec import paths
from prefect_tensorflow.spec.section import Section

# The first is as SQLAlchemy reads a URL, where a password may hold a slash. The second is Oracle's user/password@host.
_PASSWORD_BEFORE_HOST = re.compile(r"://[^:/]*:[^@]*@|://[^@/?]+/[^@?]*@")
_OPTION = re.compile(r"""(?<![\w.-])(?=([\w.-]++)["'\]]?\s*[=:]([^&;]*))""")
"""A name and its value, also inside the value of another option, as in an ODBC connection string or in JSON."""
_SECRET_NAME = re.compile(
    r"(?!.*(file|path|url|uri|env|type)$)"
    r"(.*((?<!by)pass|pwd|psw|secret|token|credential|(api|access|private|account|auth|encryption)key).*"
    r"|.*(pw|jwt|signature)|key|sig|authorization)"
)
"""The name of an option that holds a secret, in lower-case letters alone. Each driver has names of its own."""
_SQLITE_URL = re.compile(r"(?P<scheme>sqlite(\+\w+)?:///)(file:)?(?P<path>[^?]+)(?P<options>.*)")
_WHERE_PASSWORDS_GO = "Put it in a Secret block and name that under block, or name its variable under password_env."


def secrets_in(url: str) -> list[str]:
    """Returns the passwords, tokens and keys among the URL's options, both as written and decoded."""
    # The host and the database are left out, unless a mistyped URL has an option among them.
    options = re.sub(r"^[\w+]+://[^?;&=]*([?;&]|$)", "", url)
    forms = (options, unquote(options), unquote_plus(options), unquote_plus(unquote_plus(options)))
    return [value for form in forms for name, value in _OPTION.findall(form) if _names_a_secret(name)]


def _names_a_secret(name: str) -> bool:
    return bool(_SECRET_NAME.fullmatch(re.sub(r"[^a-z]", "", name.lower())))


class Database(Section):
    """Where a database is, and where its password is kept."""

    database: str | None = None
    """A SQLAlchemy URL without a password, such as `postgresql://reader@host/shop` or `sqlite:///shop.db`."""
    block: str | None = None
    """The name of a Prefect `Secret` block. It holds the password or, if `database` is absent, the whole URL."""
    password_env: str | None = None
    """The name of an environment variable that holds the password. PostgreSQL's own `PGPASSWORD` needs no key."""

    def resolved(self, folder: Path) -> Self:
        """Returns the section with an absolute path, if its database is an SQLite file."""
        if not (url := _SQLITE_URL.fullmatch(self.database or "")):
            return self
        path = paths.resolve(unquote(url["path"]), folder).replace("%", "%25").replace("?", "%3F")
        return self.model_copy(update={"database": url["scheme"] + path + url["options"]})

    # No message below repeats what was given, since that may be a password in the wrong place.

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict | cls):
            required = " and ".join(name for name, field in cls.model_fields.items() if field.is_required())
            raise ValueError(f"should be a mapping, with {required} and either database or block.")
        if isinstance(given, dict) and any(_names_a_secret(str(key)) for key in given):
            raise ValueError(f"a password in the spec would show in Prefect's UI. {_WHERE_PASSWORDS_GO}")
        return given

    @field_validator("database", mode="before")
    @classmethod
    def _check_database(cls, url: Any) -> Any:
        if url is not None and (_PASSWORD_BEFORE_HOST.search(unquote(str(url))) or secrets_in(str(url))):
            raise ValueError(f"a password in the URL would show in Prefect's UI. {_WHERE_PASSWORDS_GO}")
        if url is not None and not (isinstance(url, str) and re.match(r"[\w+]+://", url)):
            raise ValueError("should be a URL, such as postgresql://reader@host/shop or sqlite:///shop.db.")
        return url

    @field_validator("block", "password_env", mode="before")
    @classmethod
    def _check_name(cls, name: Any) -> Any:
        if name is not None and not re.fullmatch(r"[\w-]+", str(name)):
            raise ValueError("takes a name, of letters, digits, - and _, and not the secret itself.")
        return name

    @model_validator(mode="after")
    def _check_login(self) -> Self:
        if not self.database and not self.block:
            raise ValueError("needs a database, or a block that holds its URL.")
        if self.block and self.password_env:
            raise ValueError("the password comes from either block or password_env. Leave one out.")
        return self


class Query(Database):
    """Rows from a database. A training stores its rows under `root`, as a snapshot."""

    sql: str
    """One statement that returns rows. It is sent as it is written, and nothing is committed."""

    @model_validator(mode="after")
    def _check_sql(self) -> Self:
        if not self.sql.strip():
            raise ValueError("sql is empty.")
        return self
