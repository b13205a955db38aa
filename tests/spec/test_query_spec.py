import pytest
from databases import query_spec
from pydantic import ValidationError
from support import settings_with

from prefect_tensorflow import InvalidSpecError, Spec

QUERY = {"sql": "select 1", "database": "sqlite:///shop.db"}


@pytest.mark.parametrize(
    "query",
    [
        *(
            QUERY | {"database": url}
            for url in (
                "postgresql://me:hunter2@127.0.0.1/shop",
                "postgresql://me:12/hunter2?#@127.0.0.1/shop",
                "postgresql://:hunter2@/shop",
                "postgresql://me@127.0.0.1/shop?sslmode=require&password=hunter2",
                "postgresql://me@127.0.0.1/shop?pass%77ord=hunter2",
                "postgresql://me@127.0.0.1/shop?sslpassword=hunter2",
                "mssql+pyodbc:///?odbc_connect=UID%3Dme%3BPWD%3Dhunter2",
                "trino://me@127.0.0.1/shop?access_token=hunter2",
                *(
                    f"mysql://me@127.0.0.1/shop?charset=utf8&{name}=hunter2"
                    for name in ("pass", "PW", "db-Pass", "password2", "passcode", "client_secret", "jwt", "key")
                ),
                "mssql+pyodbc:///?odbc_connect=UID%3Dme%3BPWD+%3Dhunter2",
                "mssql+pyodbc:///?odbc_connect=UID%253Dme%253BPWD%253Dhunter2",
                'trino://me@127.0.0.1/shop?http_headers={"Authorization": "Bearer hunter2"}',
                "postgresql://me@127.0.0.1/shop&password=hunter2",
                "oracle://me/hunter2@127.0.0.1",
                "host=127.0.0.1 password = hunter2",
                "me:hunter2@127.0.0.1/shop",
                ["postgresql://me:hunter2@127.0.0.1/shop"],
            )
        ),
        QUERY | {"password": "hunter2"},
        QUERY | {"pwd": "hunter2"},
        QUERY | {"password_env": "hunter2!"},
        {"sql": "select 1", "block": "postgresql://me:hunter2@127.0.0.1/shop"},
        "postgresql://me:hunter2@127.0.0.1/shop",
    ],
)
def test_a_password_in_the_spec_is_refused_and_not_repeated(query):
    settings = settings_with(data={"query": query})
    for parse, kind in ((Spec.parse, InvalidSpecError), (Spec.model_validate, ValidationError)):
        with pytest.raises(kind, match=r"data\.query") as refusal:
            parse(settings)
        assert "hunter2" not in f"{refusal.value} {refusal.value!r}"


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        ({"query": QUERY, "train": "a.csv"}, "data.train: is for training files"),
        ({"query": QUERY, "window": 3}, "data.window: is for training files"),
        ({"query": {"sql": "select 1"}}, "data.query: needs a database"),
        ({"query": {"database": "sqlite:///a.db"}}, "data.query.sql: is required"),
        ({"query": QUERY | {"sql": " "}}, "data.query: sql is empty"),
        ({"query": QUERY | {"block": "a", "password_env": "B"}}, "either block or password_env"),
    ],
)
def test_a_mistake_in_a_query_is_refused_with_its_place(data, expected):
    with pytest.raises(InvalidSpecError, match=expected):
        Spec.parse(settings_with(data=data))


@pytest.mark.parametrize(
    ("given", "resolved"),
    [
        ("sqlite:///a/../shop.db?timeout=9", "sqlite:///{}/shop.db?timeout=9"),
        ("sqlite:///file:shop.db?uri=true", "sqlite:///{}/shop.db?uri=true"),
        ("sqlite:////srv/shop.db", "sqlite:////srv/shop.db"),
        ("postgresql://me@127.0.0.1:5432/shop?passfile=/a&sslkey=/b", None),
        ("postgresql://passport@127.0.0.1:5432/tokens?private_key_file=/a&authenticator=browser", None),
    ],
)
def test_only_an_sqlite_path_starts_at_the_specs_folder(tmp_path, given, resolved):
    spec = query_spec(tmp_path, database=given)
    assert spec.data.query.database == (resolved or given).format(tmp_path)
    assert Spec.model_validate(spec.model_dump(mode="json")).resolved() == spec


def test_train_stays_first_in_the_form():
    assert list(Spec.model_json_schema()["$defs"]["Data"]["properties"])[:3] == ["train", "validation", "test"]
