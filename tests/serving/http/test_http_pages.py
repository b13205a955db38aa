"""What the endpoint's pages tell of a model, and what /docs says when something goes wrong."""

import json
import re

import numpy as np
import pytest
from browser import chromium, keep_picture
from endpoint import client_of
from support import customers, run_steps, spec_in, write_csv

from prefect_tensorflow.registry import versions
from prefect_tensorflow.registry.recorded_spec import RecordedSpec
from prefect_tensorflow.schema.columns import Column, input_names
from prefect_tensorflow.schema.statistics import ColumnStatistics, Counts, Numbers
from prefect_tensorflow.serving.explanations import Extras
from prefect_tensorflow.serving.http.current_model import Served
from prefect_tensorflow.serving.predictor import Predictor
from prefect_tensorflow.serving.read_settings import InputSettings
from prefect_tensorflow.storage.workspace import Workspace

pytestmark = pytest.mark.slow


def test_no_key_id_or_rare_value_is_shown_also_if_an_earlier_release_stored_it(stored):
    workspace = Workspace.of(stored)
    version = versions.kept(workspace)
    predictor = Predictor.of(version, workspace, InputSettings.of_model(version.card, version), Extras())
    salaries = Numbers.of(48_211.37 + 1013.11 * np.arange(9), np.ones(9, np.int64))

    def counted(**counts):
        return ColumnStatistics(counts=Counts.of(counts, sum(counts.values()), 100))

    statistics = {
        "plan": counted(pro=5, SECRET_1=4),
        "town": counted(SECRET_2=1),
        "tags": counted(sale=9, SECRET_3=2),
        "customer": counted(SECRET_4=50),
        "household": counted(SECRET_5=50),
        "account_id": counted(SECRET_6=50),
        "salary": ColumnStatistics(numbers=salaries),
    }
    types = {"tags": "set", "salary": "number"}
    columns = [Column(name=name, type=types.get(name, "category")) for name in statistics]
    card = version.card.replace(columns=columns, input_names=input_names(statistics), key="customer")
    version = version.replace(card=card, spec=RecordedSpec({"data": {"split": {"by": "group", "column": "household"}}}))
    predictor.training, predictor.sent_columns = predictor.training.replace(columns=statistics), columns
    served = Served(version, predictor)
    shown = json.dumps([served.card(), served.predict_operation()], default=str)
    assert "SECRET" not in shown
    example = served.example_row()
    assert example["plan"] == "pro"
    assert example["tags"] == ["sale"]
    assert example["town"] is None
    assert example["salary"] in range(48_000, 57_000, 1000)
    assert "category, with further values that are not listed" in shown


@pytest.mark.long
def test_the_page_shows_the_model_and_says_what_went_wrong(tmp_path):
    from playwright.sync_api import expect

    expect.set_options(timeout=30_000)
    table = customers(**{"<b>shop</b>": ["<i>north</i>", "south"] * 199 + ["rare one", "rare two"]})
    write_csv(tmp_path / "data.csv", table)
    spec = spec_in(tmp_path, predictions={"threshold": 0.3})
    assert run_steps(spec).version == 1
    with chromium() as page:
        with client_of(spec, token="sesamé") as client:
            page.goto(f"{client.base_url}/docs")
            page.get_by_label("Token").fill("wrong")
            page.get_by_role("button", name="Open").click()
            expect(page.get_by_role("alert")).to_contain_text("The token is wrong")
            keep_picture(page, "api-wrong-token")

            page.get_by_label("Token").fill("sesamé")
            page.get_by_role("button", name="Open").click()
            expect(page.locator("#thresholds tr")).to_have_text(["yes0.3"])
            expect(page.get_by_role("alert")).to_be_hidden()
            columns = page.locator("#columns").inner_text()
            assert all(text in columns for text in ('"basic"', '"pro"', "<b>shop</b>", '"<i>north</i>"'))
            assert "rare" not in columns

            page.get_by_role("button", name="Send").click()
            expect(page.locator("#answer")).to_contain_text(re.compile(r'200.*"probability_yes": 0', re.DOTALL))
            keep_picture(page, "api-answer")

            with page.expect_popup() as opened:
                page.get_by_role("link", name="openapi.json").click()
            expect(opened.value.locator("body")).to_contain_text('"openapi": "3.')

        page.get_by_role("button", name="Send").click()
        expect(page.locator("#answer")).to_have_text(re.compile("^The server cannot be reached"))
        keep_picture(page, "api-server-down")
        page.set_viewport_size({"width": 390, "height": 900})
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
