"""`sample` chooses the rows to label, and `reveal` weighs their labels."""

import sqlite3
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import REASON, WHY, refused, simulated
from sklearn import metrics
from sklearn.isotonic import IsotonicRegression

import evallog
from evallog.metrics import allocation
from evallog.metrics.strata import Calibrating
from evallog.operations import sample as sample_operation

ROWS = 6000


def scored(rows_seed, model=0, rows=ROWS):
    return simulated(rows_seed, model, rows=rows, prevalence=0.03, skill=3 - 0.2 * model)


POOL = scored(2)
TRUTH = POOL[["id", "label"]]
DATA = POOL[["id"]].assign(text="a payment")


def submit(log, models=2, experiment="faults", test_set="pool", change=lambda rows: rows, first=0):
    for model in range(first, first + models):
        test = change(scored(2, model).drop(columns="label"))
        validation = scored(1, model, 1500)
        log.submit(
            experiment, model=f"m{model}", validation=validation, test=test, test_set=test_set
        )


def draw(log, labels=400, output="drawn.csv", data=DATA, experiment="faults", test_set="pool"):
    result = log.sample(experiment, test_set=test_set, data=data, labels=labels, output=output)
    return result, pd.read_csv(output)


def labels_of(*drawn):
    return TRUTH[TRUTH.id.isin(pd.concat(drawn).id)]


def reveal(log, truth, **options):
    return log.reveal("faults", test_set="pool", truth=truth, **options).runs


def kinds(log):
    return [row["kind"] for row in log.sql("SELECT kind FROM entries").to_dict("records")]


def test_a_run_is_weighed_by_its_strata_and_has_the_sets_own_totals(any_log):
    submit(any_log)
    result, drawn = draw(any_log)
    assert len(drawn) == drawn.id.nunique() == result.labels == result.written == 400
    assert sum(row["rows"] for row in result.strata) == ROWS
    run, other = reveal(any_log, labels_of(drawn))
    kept = any_log.predictions(run, "test")
    expected = [row["rows"] / row["labels"] for row in result.strata for _ in range(row["labels"])]
    assert sorted(kept.weight) == pytest.approx(sorted(expected))
    true, alerts = kept.label.astype(int), kept.score >= run.threshold
    oracle = metrics.fbeta_score(true, alerts, beta=2, sample_weight=kept.weight)
    assert run.metrics["fbeta"] == pytest.approx(oracle)
    exact_alerts = int((POOL.score >= run.threshold).sum())
    assert run.alerts == pytest.approx(exact_alerts)
    assert run.sample == {
        "rows": ROWS, "alerts": exact_alerts, "drawn": 400, "missing": 0, "ignored": 0
    }  # fmt: skip
    assert (run.rows, run.dropped_rows, run.blind) == (400, 0, True)
    assert not run.threshold_choice["weighted"]
    low, high = run.intervals["fbeta"]
    assert low < metrics.fbeta_score(POOL.label, POOL.score >= run.threshold, beta=2) < high
    comparison = any_log.compare("faults", draws=200)
    assert comparison.paired and comparison.sampled_from == ROWS and len(comparison.looks) == 2
    assert "in 6,000 rows" in comparison.to_markdown() and "in 6,000 rows" in other.to_markdown()
    assert any_log.verify(recompute=True).ok


def test_the_file_shows_neither_scores_nor_strata(log):
    submit(log)
    logits = np.log(POOL.score / (1 - POOL.score)).round(2)
    data = DATA.assign(score=POOL.score, risk=-logits, prediction=1, amount=np.arange(ROWS))
    data = data.assign(gappy=logits[500:], share=POOL.score.map("{:.2%}".format))
    result, drawn = draw(log, data=data)
    assert list(drawn) == ["id", "text", "amount"] and "'risk'" in result.notes[0]
    scores = POOL.set_index("id").score[drawn.id].reset_index(drop=True)
    for ordered in (scores.rank(), drawn.amount):
        assert abs(np.corrcoef(ordered, np.arange(400))[0, 1]) < 3 / 400**0.5


def test_text_and_ids_stay_text_in_a_spreadsheet_and_still_match(log):
    def dashed(rows):
        return rows.assign(id="-" + rows.id)

    submit(log, change=dashed)
    _, drawn = draw(log, data=dashed(DATA).assign(text='=HYPERLINK("x"),\n결제'))
    assert set(drawn.text) == {'\'=HYPERLINK("x"),\n결제'} and drawn.id.str.startswith("'-").all()
    labels = drawn.assign(label=TRUTH.set_index("id").label[drawn.id.str[2:]].to_numpy())
    # Some spreadsheets take the apostrophe away again.
    labels.loc[:99, "id"] = labels.id.str[1:]
    assert reveal(log, labels)[0].sample["missing"] == 0


def test_a_draw_is_the_same_when_repeated_and_in_another_log(log):
    submit(log)
    draw(log)
    first = Path("drawn.csv").read_bytes()
    Path("drawn.csv").unlink()
    draw(log, data=DATA.sample(frac=1, random_state=0))
    assert Path("drawn.csv").read_bytes() == first and kinds(log).count("sample") == 1
    with evallog.connect("copy.db") as other:
        other.plan("faults", beta=2, rationale=REASON)
        submit(other)
        draw(other, output="again.csv")
    assert Path("again.csv").read_bytes() == first


def test_a_draw_closes_the_set_and_is_in_the_history_and_the_status(log, cli):
    submit(log)
    draw(log)
    with refused("not-blind"):
        submit(log, 1, first=2)
    with pytest.raises(evallog.InputError, match="wait for their labels as the set 'pool'"):
        submit(log, 1, first=2, test_set="renamed")
    assert "400 of its 6,000 rows" in " ".join(
        cli("history", "faults", "--kind", "sample").out.split()
    )
    (row,) = log.status().experiments
    assert row["looks"] == 2 and "the 400 drawn rows" in row["attention"][0]


def test_a_second_draw_adds_rows_and_each_file_can_be_had_again(log, caplog):
    submit(log)
    _, first = draw(log, 300)
    with pytest.raises(evallog.InputError, match="labels=500 adds 200 rows"):
        draw(log, 200, "more.csv")
    result, second = draw(log, 500, "more.csv")
    assert (result.labels, len(second)) == (500, 200) and not set(first.id) & set(second.id)
    assert "held the rows of another draw" not in caplog.text
    assert draw(log, 300, "more.csv")[1].equals(first)
    assert "labels=500 and another" in caplog.text
    assert draw(log, 500, "again.csv")[1].equals(second)
    with pytest.raises(evallog.InputError, match=r"200 of the 500 drawn .* all 2 draws"):
        reveal(log, labels_of(first))
    run = reveal(log, labels_of(first, second))[0]
    weights = {row["rows"] / row["labels"] for row in result.strata}
    assert set(log.predictions(run, "test").weight) == weights
    with pytest.raises(evallog.InputError, match="is revealed"):
        draw(log, 600, "late.csv")


@pytest.mark.parametrize("lost_as", ["absent", "empty"])
def test_labels_that_never_come_back_are_counted_and_their_strata_weigh_more(log, lost_as):
    submit(log)
    _, drawn = draw(log)
    labels = labels_of(drawn[:340])
    if lost_as == "empty":
        labels = drawn[["id"]].merge(labels, how="left")
    with pytest.raises(evallog.InputError, match="drop_missing=True"):
        reveal(log, labels)
    run = reveal(log, labels, drop_missing=True)[0]
    assert (run.rows, run.dropped_rows, run.sample["missing"]) == (340, 60, 60)
    assert sum(run.confusion.values()) == pytest.approx(ROWS)
    assert run.alerts == pytest.approx(run.sample["alerts"])
    assert any("missing at random within a stratum" in note for note in run.notes)
    assert "60 of the 400 drawn rows got no label" in log.compare("faults", draws=200).notes[-1]


def test_the_classes_to_label_with_are_named_before_and_after(log, cli):
    submit(log)
    DATA.to_csv("pool.csv", index=False)
    arguments = "faults --test-set pool --data pool.csv --labels 400 --output drawn.csv"
    shown, drawn = cli("sample", *arguments.split()).out, pd.read_csv("drawn.csv")
    assert "with '1' for a positive and '0' for a negative" in " ".join(shown.split())
    with pytest.raises(evallog.InputError, match="two classes, '0' and '1', but the labels are"):
        reveal(log, labels_of(drawn).replace({"label": {0: "no", 1: "yes"}}))
    first, second = reveal(log, labels_of(drawn))
    # Sums of weights differ in their last digits, which is no change.
    prevalence = next(
        line for line in cli("diff", first.id, second.id).out.splitlines() if "prevalence" in line
    )
    assert len(set(prevalence.split())) == 2


def test_a_stratum_without_any_label_stops_the_reveal(log):
    submit(log)
    _, drawn = draw(log)
    high = labels_of(drawn[drawn.id.isin(POOL.id[POOL.score > 0.25])])
    with pytest.raises(evallog.InputError, match="nothing is known of its"):
        reveal(log, high, drop_missing=True)
    assert "run" not in kinds(log)


def test_labels_of_rows_that_were_not_drawn_change_nothing_and_are_counted(log):
    submit(log)
    _, drawn = draw(log)
    extra = TRUTH[(TRUTH.label == 1) & ~TRUTH.id.isin(drawn.id)]
    run = reveal(log, pd.concat([labels_of(drawn), extra]))[0]
    assert any(f"Ignored the labels of {len(extra)} rows" in note for note in run.notes)
    assert run.rows == 400 and run.sample["ignored"] == len(extra)
    assert log.predictions(run, "test").label.astype(int).sum() == labels_of(drawn).label.sum()
    assert "rows-withheld" not in {finding["rule"] for finding in run.findings}


def test_rows_of_the_table_that_were_never_submitted_are_withheld(log):
    submit(log, change=lambda rows: rows[50:])
    result, drawn = draw(log, data=pd.concat([DATA, scored(1, rows=1500)[["id"]]]))
    assert "50 rows that no submission scored" in result.notes[0]
    findings = {row["rule"]: row for row in reveal(log, labels_of(drawn))[0].findings}
    assert "50 rows" in str(findings["rows-withheld"])


def test_a_samples_labels_are_not_taken_unweighted_in_another_experiment(log):
    log.plan("other", beta=2, rationale=REASON)
    submit(log)
    submit(log, 1, experiment="other")
    _, drawn = draw(log, experiment="other")
    with pytest.raises(evallog.InputError, match="biased without their weights"):
        reveal(log, labels_of(drawn), drop_missing=True)
    _, here = draw(log, output="here.csv")
    assert len(set(here.id) & set(drawn.id)) > 200
    assert reveal(log, labels_of(here))[0].sample


def test_sample_unweighted(log):
    submit(log)
    _, drawn = draw(log)
    reveal(log, labels_of(drawn))

    def rules(model, test):
        run = log.record("faults", model=model, validation=scored(1, 2, 1500), test=test)
        return {finding["rule"] for finding in run.findings}

    later = scored(2, 2)
    assert "sample-unweighted" in rules("on the sample", later[later.id.isin(drawn.id)])
    assert "sample-unweighted" not in rules("on all rows", later)
    assert "sample-unweighted" not in rules("on random rows", later.sample(500, random_state=0))


def test_sampled_intervals_survive_relabel_prune_and_export_without_the_usual_marks(log):
    """A model without skill leaves no marks in the weights by which sampling could be told."""

    def stored(source):
        bodies = source.sql("SELECT body FROM entries WHERE kind = 'run'").body
        return ['"sampled":true' in body for body in bodies]

    noise = DATA[["id"]].assign(score=np.random.default_rng(0).random(ROWS))
    fixed = {"threshold": 0.5, "threshold_source": "fixed"}
    log.submit("faults", model="noise", test=noise, test_set="pool", **fixed)
    _, drawn = draw(log)
    reveal(log, labels_of(drawn))
    flipped = labels_of(drawn)[:3].assign(label=lambda rows: 1 - rows.label)
    (run,) = log.relabel("faults", test_set="pool", truth=flipped, reason=WHY).runs
    assert run.sample["drawn"] == 400 and sum(run.confusion.values()) == pytest.approx(ROWS)
    assert stored(log) == [True, True] and log.verify(recompute=True).ok
    log.prune("faults")
    log.export("log.jsonl")
    with evallog.connect("copy.db") as other:
        other.import_log("log.jsonl")
        assert other.show(run.id).intervals == run.intervals and other.verify().ok


def test_a_budget_beyond_the_set_labels_it_all_without_weights(log):
    submit(log, 1)
    result, drawn = draw(log, 10 * ROWS)
    run = reveal(log, labels_of(drawn))[0]
    assert result.labels == run.rows == ROWS and not run.weighted


def test_many_candidates_go_by_the_number_that_alert(log):
    submit(log, 5)
    result, drawn = draw(log, 200)
    assert result.strata[0]["name"] == "5 of 5 models alert"
    assert all(row["labels"] >= min(10, row["rows"]) for row in result.strata)
    _, more = draw(log, 2000, "more.csv")
    run = reveal(log, labels_of(drawn, more))[0]
    assert run.sample["alerts"] == (POOL.score >= run.threshold).sum()


def test_many_classes_and_a_submissions_own_weights(log):
    rng = np.random.default_rng(0)
    true = rng.choice(["ok", "worn", "dead"], ROWS, p=[0.94, 0.04, 0.02])
    predicted = np.where(rng.random(ROWS) < 0.9, true, rng.permutation(true))
    test = DATA[["id"]].assign(prediction=predicted, w=2.0)
    given = {"threshold_source": "fixed", "weight_col": "w"}
    log.submit("faults", model="tree", test=test, test_set="pool", **given)
    result, drawn = draw(log)
    assert {row["name"] for row in result.strata} == {"'ok'", "'worn'", "'dead'"}
    run = reveal(log, DATA.assign(label=true).merge(drawn[["id"]]))[0]
    called_dead = sum(row["dead"] for row in run.confusion.values())
    assert called_dead == pytest.approx(2 * (predicted == "dead").sum())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"labels": 20}, r"Give at least \d+"),
        ({"labels": 0}, "whole number from 1"),
        ({"test_set": "pol"}, "no submission on the set"),
        ({"data": DATA[:3000]}, "lacks .* of the 400 rows"),
        ({"data": pd.concat([DATA, DATA])}, "the same id at"),
        ({"data": DATA.rename(columns={"id": "key"})}, "id_col"),
        ({"output": "evallog.db"}, "the log itself"),
        ({"output": "other.db"}, "damage the SQLite database"),
        ({"output": "labelled.csv"}, "labels that would be lost"),
        ({"output": "drawn.xlsx"}, "written as .csv"),
        ({"output": "no-folder/drawn.csv"}, "Cannot write"),
    ],
)
def test_bad_input_draws_nothing_and_harms_no_file(log, change, message):
    submit(log, 1)
    other = sqlite3.connect("other.db")
    other.execute("CREATE TABLE kept (value)")
    other.close()
    Path("labelled.csv").write_text("id,label\n")
    with pytest.raises(evallog.InputError, match=message):
        draw(log, **change)
    assert "sample" not in kinds(log) and Path("labelled.csv").read_text() == "id,label\n"


def test_weights_of_the_users_own_are_not_applied_on_top(log):
    submit(log, 1)
    _, drawn = draw(log)
    with pytest.raises(evallog.InputError, match="weigh them twice"):
        reveal(log, labels_of(drawn).assign(w=3), weight_col="w")


def test_a_submission_that_comes_during_the_draw_is_taken_in(log, monkeypatch):
    submit(log, 1)
    real = sample_operation._draw

    def interrupted(*arguments):
        monkeypatch.setattr(sample_operation, "_draw", real)
        with evallog.connect() as other:
            submit(other, 1, first=1)
        return real(*arguments)

    monkeypatch.setattr(sample_operation, "_draw", interrupted)
    assert len(draw(log)[0].submissions) == 2 and kinds(log).count("sample") == 1


def test_only_a_reviewer_draws_and_the_refusal_has_the_command(log, cli, monkeypatch):
    log.plan("faults", reviewer=["rita"], amend=WHY)
    submit(log, 1)
    DATA.to_csv("data.csv", index=False)
    with refused("not-a-reviewer") as caught:
        draw(log, data="data.csv")
    assert not Path("drawn.csv").exists()
    monkeypatch.setenv("EVALLOG_USER", "rita")
    printed = cli(*caught.value.message.splitlines()[-1].split()[1:], "--json").json
    assert printed["labels"] == sum(row["labels"] for row in printed["strata"]) == 400


def test_a_plan_with_costs_by_row_cannot_be_sampled(log):
    log.plan("money", beta=2, rationale=REASON, metric="savings", cost_fn_col="amount", cost_fp=5)
    test = POOL.drop(columns="label").assign(amount=10)
    fixed = {"threshold": 0.5, "threshold_source": "fixed"}
    log.submit("money", model="gbm", test=test, test_set="pool", **fixed)
    with pytest.raises(evallog.InputError, match="do not go with a plan that has cost_fn_col"):
        draw(log, experiment="money")


def test_a_plan_that_counts_incidents_cannot_be_sampled(log):
    log.plan("outages", beta=2, rationale=REASON, unit="incident")
    with pytest.raises(evallog.InputError, match="do not go with a plan that has unit="):
        draw(log, experiment="outages")


def test_an_allocation_spends_the_budget_within_its_bounds():
    rng = np.random.default_rng(0)
    for _ in range(100):
        most = rng.integers(1, 300, 8)
        fewest, shares = np.minimum(most, 10), rng.dirichlet(np.ones(8))
        budget = rng.integers(fewest.sum(), most.sum() + 1)
        counts = allocation.allocate(shares, fewest, most, budget)
        assert counts.sum() == budget and (fewest <= counts).all() and (counts <= most).all()


def test_the_guess_of_positives_is_scikit_learns_isotonic_regression():
    rows = scored(1, rows=500).round(2)
    scores, positive = rows.score.to_numpy(), rows.label.to_numpy() == 1
    points, chances = allocation._isotonic(Calibrating(scores, positive, None))
    assert chances == pytest.approx(IsotonicRegression().fit(scores, positive).predict(points))
