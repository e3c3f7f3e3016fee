"""What the commands say of a model that gives answers and no scores, as a language model does."""

import csv
import io
import json
import re
import shlex

import pandas as pd
import pytest
from helpers import simulated

READING = ["--prediction-col", "resp.answer", "--positive", "spam", "--threshold-source", "fixed"]


def answers(seed=1, odd=()):
    rows = simulated(seed, rows=300, prevalence=0.2, skill=1.5)
    said = [*odd, *("spam" if score > 0.3 else "ham" for score in rows.score[len(odd) :])]
    return pd.DataFrame(
        {
            "id": rows.id,
            "label": rows.label.map({0: "ham", 1: "spam"}),
            "resp": [{"answer": answer, "tokens": 7} for answer in said],
            "meta": [{"key": key, "lang": "de" if key[-1] < "3" else "en"} for key in rows.id],
        }
    )


def saved(rows, name="dev.jsonl"):
    rows.to_json(name, orient="records", lines=True)
    return name


def record(cli, rows, *more, split="--validation"):
    given = [split, saved(rows), *READING, *more]
    return cli("record", "faults", "--model", "llm", *given, "--json").json


def wrong(rows):
    return rows[rows.resp.str["answer"] != rows.label]


@pytest.mark.parametrize("flags", [[], ["--limit", "1"], ["--full"]])
def test_rows_that_nothing_tells_apart_get_no_empty_tables(log, cli, flags):
    run = record(cli, answers())["id"]
    said = cli("errors", run, *flags).prose
    assert "nothing to list" in said and "--data FILE" in said
    assert not re.search("Misses|Not shown|--limit", said)
    listed = cli("errors", run, "--data", "dev.jsonl", "--full").out
    assert set(re.findall(r"^s1-\d+", listed, re.M)) == set(wrong(answers()).id)
    assert len(wrong(answers())) > 20 and "more row" not in listed


@pytest.mark.parametrize("form", ["jsonl", "parquet", "pandas", "duckdb"])
def test_a_dotted_name_reaches_into_the_users_table(log, cli, form):
    rows = answers()
    run, data = record(cli, rows)["id"], rows.drop(columns="id")
    data.to_parquet("data.parquet")
    if form == "duckdb":
        given = pytest.importorskip("duckdb").read_parquet("data.parquet")
    else:
        given = {"jsonl": saved(data), "parquet": "data.parquet", "pandas": data}[form]
    found = log.wrong_rows(run, data=given, id_col="meta.key", by="meta.lang").rows
    expected = wrong(rows).meta.str["lang"].value_counts().to_dict()
    assert {row["value"]: sum(row["kinds"].values()) for row in found} == expected
    listed = log.wrong_rows(run, data=given, id_col="meta.key").rows
    assert {row["id"]: row["resp"] for row in listed} == dict(wrong(rows)[["id", "resp"]].values)


def test_a_nested_cell_is_json_in_csv(log, cli):
    rows = answers(odd=['I can\'t say "é"'] * 40)
    run = record(cli, rows, "--abstain", "*")["id"]
    listed = list(
        csv.DictReader(io.StringIO(cli("errors", run, "--data", "dev.jsonl", "--csv").out))
    )
    cells = dict(rows[["id", "resp"]].values)
    assert [json.loads(row["resp"]) for row in listed] == [cells[row["id"]] for row in listed]
    assert any("é" in row["resp"] for row in listed)


def test_a_sample_shows_nested_text_and_hides_nested_scores(log):
    pool = simulated(2, rows=600)
    log.submit(
        "faults",
        model="m",
        validation=simulated(1, rows=600),
        test=pool.drop(columns="label"),
        test_set="pool",
    )
    nested = [
        {"key": key, "text": f"about {key}", "risk": score, "model": {"prediction": "yes"}}
        for key, score in zip(pool.id, pool.score, strict=True)
    ]
    data = saved(pd.DataFrame({"meta": nested, "site": "north"}))
    log.sample(
        "faults", test_set="pool", data=data, id_col="meta.key", labels=200, output="out.csv"
    )
    drawn = pd.read_csv("out.csv")
    assert set(drawn) - {"label"} == {"meta.key", "meta.text", "site"}
    assert (drawn["meta.text"] == "about " + drawn["meta.key"]).all()


def test_errors_counts_the_rows_without_an_answer(log, cli):
    run = record(cli, answers(odd=["sorry"] * 7), "--abstain", "sorry")["id"]
    said = " ".join(cli("errors", run, "--csv").err.split())
    assert "no answer in 7 of its 300 validation rows" in said and "predicted 'ham'" in said
    run = record(cli, answers(), "--abstain", "sorry")["id"]
    assert "no answer" not in cli("errors", run).err


def test_an_answer_that_is_a_label_but_for_its_spelling_is_pointed_out(log, cli):
    rows = answers(odd=["Spam", "Spam", "ham.", "sorry"])
    (note,) = (note for note in record(cli, rows, "--abstain", "*")["notes"] if "No answer" in note)
    assert "in 3 such rows the answer ('Spam' and 'ham.') differs from a label only in case" in note
    advised = shlex.split(note.partition("record again with ")[2].removesuffix("."))
    (note,) = (
        note for note in record(cli, rows, "--abstain", "*", *advised)["notes"] if "answer" in note
    )
    assert "No answer in 1 row " in note and "--map-class" not in note


def test_advice_does_not_assume_a_threshold(log, cli):
    run = record(cli, answers())["id"]
    assert "threshold" not in " ".join(log.compare("faults").notes)
    log.report("faults", "report.md")
    with open("report.md", encoding="utf-8") as file:
        assert "threshold that was chosen" not in file.read()
    borrowing = ["--test", saved(answers(2)), "--threshold-from", run]
    refusal = cli("record", "faults", "--model", "llm", *borrowing, expect=2).err
    assert "--threshold-source" in refusal and "--validation" not in refusal
    assert record(cli, answers(2), split="--test")["split"] == "test"
    assert "record those in place of its classes" in cli("audit", "faults", "--full").prose
    scored = log.record("faults", model="llm", validation=simulated(3), test=simulated(4))
    assert scored.evidence == "verified"


def test_one_prevalence_prints_alike_however_it_was_worked_out(log, cli):
    log.plan("pay", beta=1, events_per_day=4000, rationale="A miss and a review cost alike.")
    log.record("pay", model="m", tp=147, fp=298, fn=56, tn=3499, threshold_source="external")
    shown = re.findall(r"5\.0\d%", cli("compare", "pay", "--full").out)
    assert len(shown) == 2 and len(set(shown)) == 1


def test_a_floor_that_is_met_but_not_surely_is_not_called_missed(log, cli):
    log.plan("pay", beta=1, min_recall=0.7, rationale="A miss and a review cost alike.")
    run = log.record("pay", model="m", tp=147, fp=98, fn=56, tn=3699, threshold_source="fixed")
    assert "floor-missed: met, but not surely" in cli("show", run.id).prose
