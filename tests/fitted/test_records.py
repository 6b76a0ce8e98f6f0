"""Predicting single rows gives what predicting them in a frame does."""

import numpy as np
import pandas as pd
import pytest

import convexlearn as cl

PEOPLE = pd.DataFrame(
    {
        "age": [20.0, 30, 40, 50, 60, np.nan],
        "town": ["Ely", "Rye", "Ely", "Rye", "Ely", "Rye"],
        "income": [1.0, 3, 4, 6, 6, 5],
    }
)
MESSAGES = pd.DataFrame(
    {"text": ["win a prize now", "see you at lunch", "a free prize"], "spam": [1.0, 0, 1]}
)


@pytest.fixture(scope="module")
def of_people():
    spec = {"loss": "squared", "outputs": {"target": "income"}, "data": {"missing": "mean"}}
    return cl.solve(spec, PEOPLE)


@pytest.fixture(scope="module")
def of_text():
    spec = {"loss": "squared", "regularizer": "l2", "outputs": {"target": "spam"}}
    return cl.solve(spec | {"features": {"columns": ["text"], "expand": "text"}}, MESSAGES)


def test_records_and_rows(of_people):
    expected = of_people.predict(PEOPLE)
    records = PEOPLE.to_dict("records")
    assert of_people.predict(records) == pytest.approx(expected)
    assert of_people.predict(records[1]) == pytest.approx(expected[[1]])
    assert of_people.predict(PEOPLE.iloc[2]) == pytest.approx(expected[[2]])
    assert of_people.predict([records[0], {"town": "Rye"}]) == pytest.approx(expected[[0, 5]])


def test_a_record_without_a_column_names_it(of_people):
    with pytest.raises(cl.DataError, match="town"):
        of_people.predict({"age": 30})


def test_a_row_is_not_taken_for_a_column(of_text):
    expected = of_text.predict(MESSAGES)
    assert of_text.predict(MESSAGES.iloc[1]) == pytest.approx(expected[[1]])
    assert of_text.predict(MESSAGES.text) == pytest.approx(expected)


def test_a_bare_text(of_text):
    assert of_text.predict("a free prize") == pytest.approx(of_text.predict(MESSAGES)[[2]])


@pytest.mark.parametrize("path", ["messages", "new messages.csv", "data/new messages"])
def test_a_mistyped_path_is_not_predicted(of_text, path):
    with pytest.raises(cl.DataError, match="does not exist"):
        of_text.predict(path)


def test_a_file_with_spaces_in_its_name_is_still_read(of_text, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    MESSAGES.to_csv("new messages", index=False)
    assert of_text.predict("new messages") == pytest.approx(of_text.predict(MESSAGES))


def test_lookups_are_not_saved(of_text, tmp_path):
    of_text.predict("a prize")
    of_text.save(tmp_path / "model.zip")
    loaded = cl.load(tmp_path / "model.zip")
    assert "vocabularies" not in loaded._state.features.parts[0].states[0]
    assert loaded.predict("a prize") == of_text.predict("a prize")
