import argparse
import sqlite3

from shop_data import FROM_EVENTS, RELATED, write_shop
from support import spec_file

from prefect_tensorflow.cli.inspect import inspect


def test_inspect_shows_each_related_table_and_needs_no_rows(tmp_path, monkeypatch):
    monkeypatch.setattr("prefect_tensorflow.cli.console.show_messages", lambda: None)
    tables = write_shop(tmp_path, months=2)
    database = sqlite3.connect(tmp_path / "shop.db")
    tables["customers"].rename(columns={"customer": "id"}).to_sql("customers", database, index=False)
    database.close()
    query = {"database": "sqlite:///shop.db", "sql": "select * from customers"}
    related = [{"name": "customers", "query": query, "join": {"customer": "id"}}, *RELATED[1:]]
    file = spec_file(tmp_path, data=FROM_EVENTS | {"related": related}, target="buys")
    result, text = inspect(argparse.Namespace(file=str(file), set=[], rows=2))
    rows = {name: found["rows"] for name, found in result["related"].items()}
    assert rows == {table["name"]: len(tables[table["name"]]) for table in RELATED}
    assert 'data.related "customers": facts, joined to the rows on "customer" (here "id")\nformat query' in text
    assert 'data.related "products": facts, joined to "lines" on "product"' in text
    assert not (tmp_path / "runs").exists()


def test_a_note_that_several_files_share_is_given_once(tmp_path, monkeypatch):
    monkeypatch.setattr("prefect_tensorflow.cli.console.show_messages", lambda: None)
    for month in range(3):
        (tmp_path / f"{month}.csv").write_text("town,buys\nMünchen,1\nKöln,0\n", "cp1252")
    result, _ = inspect(argparse.Namespace(file=str(tmp_path / "*.csv"), set=[], rows=2))
    [note] = result["notes"]
    assert "0.csv (and 2 more): it is not UTF-8" in note
