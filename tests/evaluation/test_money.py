"""Costs by row, savings and decision curves, held to brute force on simulated payments."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from helpers import COUNTS, REASON, WHY, execute, page, refused, simulated
from sklearn.linear_model import LogisticRegression
from ui_helpers import Client

import evallog
from evallog.basics import limits
from evallog.basics.features import FEATURES, USES
from evallog.datasets.predictions import Predictions
from evallog.metrics.curves import Curve
from evallog.metrics.net_benefit import net_benefit, of_alerting_on_all

BY_ROW = {"metric": "savings", "cost_fn_col": "amount", "cost_fp": 12}
FIXED = {"threshold": 0.4, "threshold_source": "fixed"}


def payments(rows_seed, model_seed=0, rows=600, **more):
    frame, rng = (
        simulated(rows_seed, model_seed, rows, **more),
        np.random.default_rng(rows_seed + 9),
    )
    return frame.assign(
        amount=rng.lognormal(4, 1, rows).round(2),
        fee=rng.uniform(0, 20, rows).round(2),
        w=rng.integers(1, 4, rows),
        shop=rng.integers(60, size=rows),
        fold=np.arange(rows) % 3,
    )


def planned(log, name="fraud", **terms):
    log.plan(name, beta=2, rationale=REASON, **BY_ROW | terms)


def record(log, model="m", model_seed=0, test_rows=2, skill=2.5, **options):
    splits = [payments(seed, model_seed, skill=skill) for seed in (1, test_rows)]
    given = dict(zip(("validation", "test"), splits, strict=True))
    return log.record("fraud", model=model, **given | options)


def by_hand(frame, threshold, miss="amount", alarm="12", weight="1", prevalence=None):
    """The three metrics of money, row by row. The costs and the weight are expressions."""
    positive, alert = frame["label"] == 1, frame["score"] >= threshold
    weights = frame.eval(weight) * np.ones(len(frame))
    if prevalence:
        shares = prevalence / weights[positive].sum(), (1 - prevalence) / weights[~positive].sum()
        weights = weights * np.where(positive, *shares)
    costs = np.where(positive, frame.eval(miss), frame.eval(alarm)) * weights
    cost = costs[positive != alert].sum()
    return {
        "expected_cost": cost / weights.sum(),
        "savings": 1 - cost / min(costs[positive].sum(), costs[~positive].sum()),
        "amount_recall": costs[positive & alert].sum() / costs[positive].sum(),
    }


def money(metrics):
    names = ("expected_cost", "savings", "amount_recall")
    return pytest.approx({name: metrics[name] for name in names})


@pytest.mark.parametrize(
    ("terms", "options", "oracle"),
    [
        ({}, {}, {}),
        ({"cost_fn": 0.8, "cost_fp": 2}, {}, {"miss": "0.8 * amount", "alarm": "2"}),
        ({"cost_fp": None, "cost_fp_col": "fee"}, {}, {"alarm": "fee"}),
        ({"cost_fp": 0.1, "cost_fp_col": "amount"}, {}, {"alarm": "0.1 * amount"}),
        ({"deploy_prevalence": 0.02, "metric": "expected_cost"}, {}, {"prevalence": 0.02}),
        ({"min_recall": 0.95}, {"weight_col": "w"}, {"weight": "w"}),
        ({}, {"count_col": "w"}, {"weight": "w"}),
    ],
)
def test_the_threshold_saves_the_most_money_under_the_floors(log, terms, options, oracle):
    planned(log, **terms)
    run, validation = record(log, **options), payments(1)
    positives = validation[validation["label"] == 1]
    weights = positives["w"] if options else None
    allowed = [
        score
        for score in positives["score"]
        if np.average(positives["score"] >= score, weights=weights) >= terms.get("min_recall", 0)
    ]
    best = max(allowed, key=lambda score: by_hand(validation, score, **oracle)["savings"])
    assert ((validation["score"] >= run.threshold) == (validation["score"] >= best)).all()
    assert by_hand(payments(2), run.threshold, **oracle) == money(run.metrics)
    for name in ("expected_cost", "savings", "amount_recall"):
        assert run.intervals[name][0] < run.metrics[name] <= run.intervals[name][1]
    assert log.verify(recompute=True).ok


@pytest.mark.parametrize("options", [{}, {"weight_col": "w", "cluster_col": "shop"}])
def test_amounts_weigh_nothing_but_money(log, options):
    planned(log)
    priced, plain = (
        log.record(name, model="m", test=payments(2), **FIXED, **options)
        for name in ("fraud", "faults")
    )
    assert (priced.confusion, priced.prevalence) == (plain.confusion, plain.prevalence)
    for name, value in plain.metrics.items():
        if value is not None:
            assert (priced.metrics[name], priced.intervals[name]) == (value, plain.intervals[name])


def test_equal_amounts_are_constant_costs(log):
    planned(log)
    planned(log, "constant", cost_fn_col=None, cost_fn=90)
    rows = payments(2).assign(amount=90)
    by_row, constant = (log.record(n, model="m", test=rows, **FIXED) for n in ("fraud", "constant"))
    assert by_row.metrics["savings"] == pytest.approx(constant.metrics["savings"])
    assert by_row.intervals["savings"] == pytest.approx(constant.intervals["savings"], abs=0.02)


@pytest.mark.parametrize(
    ("table", "change", "blamed"),
    [
        ("runs", "savings = 0.99", True),
        ("entries", "body = '' WHERE number = 2", False),
        ("entries", """body = replace(body, '"cost_fn":50', '"cost_fn":5')""", False),
    ],
)
def test_verify_holds_savings_against_a_plan_that_is_undamaged(log, table, change, blamed):
    log.plan("costly", beta=2, rationale=REASON, cost_fn=50, cost_fp=2)
    log.record("costly", model="good", **COUNTS)
    execute("evallog.db", f"DROP TRIGGER {table}_guard_update", f"UPDATE {table} SET {change}")
    fields = {problem["field"] for problem in log.verify().problems}
    assert fields and ("savings" in fields) == blamed


def test_savings_follow_each_runs_own_plan_through_an_import(log):
    log.plan("costly", beta=2, rationale=REASON, cost_fn=50, cost_fp=2)
    log.record("costly", model="before", **COUNTS)
    log.plan("costly", cost_fn=500, amend="A miss costs more than we thought.")
    log.record("costly", model="after", **COUNTS)
    log.export("log.jsonl")
    with evallog.connect("copy.db") as copy:
        copy.import_log("log.jsonl")
        savings = [1 - (500 * 27 + 2 * 41) / (2 * 4900), 1 - (50 * 27 + 2 * 41) / (50 * 100)]
        assert list(copy.runs().savings) == pytest.approx(savings) and copy.verify().ok


def test_any_run_with_costs_is_listed_by_its_savings(any_log):
    any_log.plan("costly", beta=2, rationale=REASON, cost_fn=50, cost_fp=2, deploy_prevalence=0.01)
    good = any_log.record("costly", model="good", **COUNTS)
    any_log.record("costly", model="poor", **COUNTS | {"tp": 20, "fn": 80})
    any_log.record("faults", model="free", **COUNTS)
    savings = 1 - (50 * 0.01 * 0.27 + 2 * 0.99 * 41 / 4900) / 0.5
    assert (good.metrics["savings"], good.metrics["npv"]) == pytest.approx((savings, 4859 / 4886))
    listed = any_log.run_rows(sort="savings")
    assert [row["model"] for row in listed] == ["good", "poor", "free"]
    assert listed[0]["metrics"] == good.metrics
    assert [row["model"] for row in any_log.run_rows(where=["savings>0.5", "npv>0.9"])] == ["good"]
    assert any_log.diff(good, listed[1]["id"]).metrics["savings"][0] == good.metrics["savings"]
    stored = any_log.sql("SELECT savings FROM runs WHERE model = 'good'")["savings"]
    assert list(stored) == [good.metrics["savings"]] and any_log.verify().ok
    # A run that uses no new term is stored as it always was.
    bodies = any_log.sql("SELECT body FROM entries WHERE kind = 'run'")["body"]
    assert not {"npv", "savings", "amount_recall"} & set(json.loads(bodies[0])["metrics"])


@pytest.mark.parametrize(
    ("edit", "options", "message"),
    [
        (lambda rows: rows.drop(columns="amount"), {}, "no column 'amount' .cost_fn_col, in the"),
        (lambda rows: rows.assign(amount=rows["amount"].mask(rows.index == 3)), {}, "is empty"),
        (lambda rows: rows.assign(amount=rows["amount"] - 10), {}, "is negative"),
        (lambda rows: rows.assign(amount=np.inf), {}, "not a finite number"),
        (lambda rows: (rows["label"], rows["score"]), {}, "Pass a DataFrame"),
        (lambda rows: rows, {"weight_col": "amount"}, "count twice"),
    ],
)
def test_bad_amounts_are_an_error(log, edit, options, message):
    planned(log)
    with pytest.raises(evallog.InputError, match=message):
        log.record("fraud", model="m", test=edit(payments(2)), **FIXED, **options)
    assert not log.run_rows()


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ({"cost_fp": None}, "cost_fn_col needs cost_fp"),
        ({"cost_fp": None, "cost_fn_col": None}, "needs cost_fn and cost_fp"),
        ({"cost_fp": 0}, "one of those is free"),
        ({"unit": "incident"}, "Incidents do not go with a plan that has cost_fn_col"),
    ],
)
def test_a_plan_prices_both_mistakes(log, terms, message):
    with pytest.raises(evallog.InputError, match=message):
        planned(log, **terms)


def test_what_has_no_amounts_is_ruled_out(log, monkeypatch):
    planned(log)
    with pytest.raises(evallog.InputError, match="bare counts or rates do not go with"):
        log.record("fraud", model="m", **COUNTS)
    many = payments(2).drop(columns="score").eval("label = fold").eval("prediction = shop % 3")
    with pytest.raises(evallog.InputError, match="more than two classes do not go with"):
        log.record("fraud", model="m", test=many, threshold_source="fixed")
    query = pytest.importorskip("duckdb").from_df(payments(2))
    run = log.record("fraud", model="m", test=query, **FIXED)
    assert by_hand(payments(2), 0.4) == money(run.metrics)
    monkeypatch.setattr(limits, "ROWS", 100)
    with pytest.raises(evallog.InputError, match="past the row limit do not go with"):
        log.record("fraud", model="m", test=query, **FIXED)


def test_the_manual_has_the_table_of_features():
    lines = [" | ".join(["", *(feature.title for feature in FEATURES)]).strip()]
    for use, title in USES.items():
        cells = ["no" if use in f.ruled_out else f.limited.get(use, "yes") for f in FEATURES]
        lines.append(" | ".join(["| " + title, *cells]))
    assert all(f"{line} |\n" in page("docs/reference/recording.md") for line in lines)


@pytest.mark.parametrize("options", [{}, {"cluster_col": "shop"}, {"weight_col": "w"}])
def test_money_decides_the_ranking_and_the_gate(log, options):
    planned(log, cost_fp=30)
    rows = payments(2, rows=3000)
    large = rows["amount"] > rows["amount"].quantile(0.7)
    # One model catches the few large frauds, and the other the many small ones.
    runs = {
        name: log.record(
            "fraud", model=name, test=rows.assign(score=rows["score"] * caught), **FIXED, **options
        )
        for name, caught in (("small", ~large), ("large", large))
    }
    assert runs["small"].metrics["fbeta"] > runs["large"].metrics["fbeta"]
    ranking = log.compare("fraud")
    assert ranking.paired and ranking.winner == "large"
    gap = log.diff(runs["small"], runs["large"]).differences["savings"]
    assert gap["interval"] == ranking.pairs[0]["interval"]
    log.promote(runs["small"], reason=WHY)
    log.promote(runs["large"], reason=WHY, require_better=True)
    with pytest.raises(evallog.Refused):
        log.promote(runs["small"], reason=WHY, require_better=True)
    log.prune("fraud")
    assert log.show(runs["small"]).intervals == runs["small"].intervals
    assert log.compare("fraud").leader == "large"


def test_other_amounts_for_the_same_rows_are_not_ranked_together(log):
    planned(log)
    first, rows = record(log), payments(2, 1)
    inflated = rows.assign(amount=rows["amount"] * np.where(rows["score"] > 0.5, 100, 1))
    second = record(log, "inflated", 1, test=inflated)
    ranking = log.compare("fraud")
    assert len(ranking.models) == 1 and "other amounts" in ranking.left_out[0]["reason"]
    assert any("other amounts" in note for note in log.diff(first, second).notes)
    log.promote(first, reason=WHY)
    with pytest.raises(evallog.Refused):
        log.promote(second, reason=WHY, require_better=True)


def test_groups_folds_and_pooled_sets_have_their_money(log):
    planned(log)
    for model in (0, 1):
        runs = [
            record(log, f"m{model}", model, rows, group_col="w", fold_col="fold") for rows in (2, 3)
        ]
    threshold, test, validation = runs[1].threshold, payments(3, 1), payments(1, 1)
    assert by_hand(test.query("w == 2"), threshold) == money(runs[1].groups["w"]["2"]["metrics"])
    fold = runs[1].cross_validation["by_fold"][0]
    assert by_hand(validation.query("fold == 0"), fold["threshold"]) == money(fold["metrics"])
    pooled = log.compare("fraud", across=True)
    [row] = [row for row in pooled.models if row["model"] == "m1"]
    both = by_hand(pd.concat([payments(2, 1), test]), threshold)["savings"]
    assert row["interval"][0] < row["value"] == pytest.approx(both)
    assert pooled.pairs[0]["interval"][0] < 0 < pooled.pairs[0]["interval"][1]
    assert log.verify(recompute=True).ok


def test_cross_validate_takes_the_amounts_from_x(log):
    planned(log)
    rows = payments(1)
    run = log.cross_validate(
        "fraud", LogisticRegression(), rows[["score", "amount"]], rows["label"]
    )
    assert run.metrics["savings"] > 0.3 and log.verify(recompute=True).ok
    with pytest.raises(evallog.InputError, match="which X does not have"):
        log.cross_validate("fraud", LogisticRegression(), rows[["score"]], rows["label"])


@pytest.mark.parametrize("with_scores", [True, False])
def test_a_blind_runs_amounts_come_with_the_scores_or_the_labels(log, with_scores):
    planned(log)
    test = payments(2)
    scores, labels = test[["id", "score"]], test[["id", "label"]]
    if with_scores:
        scores = scores.assign(amount=test["amount"])
    log.submit("fraud", model="m", validation=payments(1), test=scores, test_set="q1")
    if not with_scores:
        with pytest.raises(evallog.InputError, match="Add it to the labels"):
            log.reveal("fraud", test_set="q1", truth=labels)
        labels = labels.assign(amount=test["amount"])
    log.reveal("fraud", test_set="q1", truth=labels[::-1])
    [run] = log.run_rows()
    assert run["blind"] and by_hand(test, run["threshold"]) == money(run["metrics"])
    assert log.verify(recompute=True).ok


def test_service_shows_when_the_large_frauds_get_through(log, caplog):
    planned(log)
    run = log.record("fraud", model="m", test=payments(2, rows=4000), **FIXED)
    batch = payments(3, rows=4000)
    steady = log.observe(run, batch=batch)
    assert by_hand(batch, 0.4) == money(steady.observed) and steady.amount_recall_lost is False
    batch.loc[batch["score"] < 0.4, "amount"] *= 20
    evaded = log.observe(run, batch=batch)
    assert evaded.amount_recall_lost and not evaded.recall_lost
    assert "prior-shift" in {finding["rule"] for finding in log.show(run).findings}
    bare = log.observe(run, batch=payments(4).drop(columns="amount"))
    assert bare.observed["savings"] is None and "savings and cost are not" in caplog.text


def test_a_champion_that_loses_money_in_service_is_in_trouble_until_it_saves_again(log, cli):
    planned(log)
    run = log.record("fraud", model="m", test=payments(2, rows=2000), **FIXED)
    log.promote(run, reason=WHY)

    def shifts():
        return [f["severity"] for f in log.show(run).findings if f["rule"] == "prior-shift"]

    cheap = payments(3, rows=2000).assign(amount=lambda rows: rows["amount"] / 100)
    lost = log.observe(run, batch=cheap)
    low, high = lost.savings_interval
    assert low < by_hand(cheap, 0.4)["savings"] < high < 0
    assert lost.loses_money and not lost.amount_recall_lost and "loses money" in lost._repr_html_()
    assert shifts() == ["warning"] and "prior-shift" in cli("status").prose
    log.observe(run, batch=payments(4).drop(columns="amount"))
    assert shifts() == ["warning"]
    assert log.observe(run, batch=payments(5, rows=2000)).loses_money is False
    assert shifts() == ["info"]


@pytest.mark.parametrize(
    ("metric", "scale", "loses"),
    [
        ("savings", 1000, True),
        ("expected_cost", 1000, True),
        ("savings", 1, False),
        ("fbeta", 1000, None),
    ],
)
def test_counts_show_a_loss_of_money_only_beyond_chance(log, metric, scale, loses):
    planned(log, metric=metric, cost_fn_col=None, cost_fn=50, cost_fp=12)
    run = log.record("fraud", model="m", test=payments(2), **FIXED)
    counts = {"events": 500, "alerts": 12, "confirmed": 2, "missed": 1}
    seen = log.observe(run, **{name: count * scale for name, count in counts.items()})
    assert seen.observed["savings"] == pytest.approx(1 - 170 / 150) and seen.loses_money is loses


@pytest.mark.parametrize(
    "models", [["a", "odd"], ["a", "b", "odd"], ["odd", "a", "b"]], ids="-".join
)
def test_a_revealed_run_with_other_amounts_is_named_and_does_not_lead(log, cli, models):
    planned(log)
    for seed, model in enumerate(models):
        scores = payments(2, seed)[["id", "score", "amount"]]
        if model == "odd":
            scores = scores.assign(amount=scores["amount"] * 100)
        log.submit("fraud", model=model, validation=payments(1, seed), test=scores, test_set="q1")
    revealed = log.reveal("fraud", test_set="q1", truth=payments(2)[["id", "label"]])
    odd = revealed.runs[models.index("odd")]
    [note] = [note for note in revealed.notes if "other amounts" in note]
    assert note.startswith(f"Run {odd.id}")
    ranking = log.compare("fraud")
    assert {row["model"] for row in ranking.models} == set(models) - {"odd"}
    assert "odd" not in cli("status").prose
    log.retract(odd.id, reason=WHY)
    assert log.compare("fraud").leader == ranking.leader


def test_a_ranking_by_money_does_not_hold_f_beta_against_its_leader(log, cli):
    planned(log)
    rows = payments(2, rows=3000, skill=4)
    large = rows["amount"] > rows["amount"].quantile(0.7)
    for name, caught in (("small", ~large), ("large", large)):
        log.record("fraud", model=name, test=rows.assign(score=rows["score"] * caught), **FIXED)
    ranking = log.compare("fraud")
    shown = cli("compare", "fraud").prose
    assert ranking.leader == "large" and "large vs small" in shown and "swap at" not in shown
    findings = log.audit("fraud").findings
    disputes = [f for f in findings if f["rule"] == "metric-conflict" and f["run"] is None]
    assert [finding["severity"] for finding in disputes] == ["info"]


def test_corrections_copies_and_exports_keep_the_money(log):
    planned(log)
    run, test = record(log), payments(2)
    assert "amount" in log.errors(run, split="test")
    test.loc[test["amount"].nlargest(3).index, "label"] = 1
    log.relabel("fraud", test_set=run.test_set, truth=test[["id", "label"]], reason=WHY)
    [corrected] = log.run_rows("fraud")
    assert by_hand(test, run.threshold) == money(corrected["metrics"])
    log.export("all.jsonl")
    with evallog.connect("other.db") as other:
        planned(other)
        other.copy("fraud", source="all.jsonl")
        assert other.run_rows()[0]["metrics"] == corrected["metrics"]
    log.plan("fraud", cost_fp=60, amend=WHY)
    assert log.retune(corrected["id"], reason=WHY).threshold > run.threshold
    log.plan("fraud", cost_fp_col="fee", cost_fp=1, amend=WHY)
    with pytest.raises(evallog.InputError, match="read without that column"):
        log.retune(corrected["id"], reason=WHY)
    retuned = log.retune(corrected["id"], reason=WHY, validation=payments(1))
    assert by_hand(payments(1), retuned.threshold, alarm="fee") == money(retuned.metrics)
    assert log.verify(recompute=True).ok


@pytest.mark.parametrize("metric", ["savings", "fbeta"])
def test_the_test_sets_cheapest_threshold_is_refused(log, metric):
    planned(log, metric=metric, cost_fp=0.5)
    test = payments(2)
    scores = test.query("label == 1")["score"]
    best = max(scores, key=lambda score: by_hand(test, score, alarm="0.5")["savings"])
    log.record("faults", model="m", test=test, threshold=best, threshold_source="external")
    with refused("threshold-is-test-optimum"):
        log.record("fraud", model="m", test=test, threshold=best, threshold_source="external")


def test_list_shows_the_savings_once(log, cli):
    planned(log)
    savings = f"{record(log).metrics['savings']:.3f}"
    for sorting in ([], ["--sort", "savings"]):
        shown = cli("list", "fraud", *sorting).prose
        assert shown.count("savings") == 1 and savings in shown


def test_the_pages_show_the_money(log):
    planned(log)
    first, second = record(log, "a", group_col="w"), record(log, "b", 1, group_col="w")
    client = Client()
    experiment = client(client("/").link("fraud")).text
    assert "the row's 'amount' a miss" in experiment and "Decision curves" in experiment
    run_page = client(client(client("/").link("fraud")).link(first.id)).text
    assert "amount recall" in run_page and f"{first.metrics['savings']:.3f}" in run_page
    assert f"{second.metrics['savings']:.3f}" in experiment


def test_money_concentrated(log):
    planned(log)
    even = payments(2, rows=2000).assign(amount=lambda rows: 100 + rows["fee"])
    rules = {f["rule"] for f in log.record("fraud", model="even", test=even, **FIXED).findings}
    rules |= {finding["rule"] for finding in log.audit("fraud").findings}
    assert not rules & {"money-concentrated", "beta-against-costs", "no-operating-condition"}
    whales = payments(3, rows=2000).assign(amount=1.0)
    whales.loc[whales.query("label == 1").index[:3], "amount"] = 250
    run = log.record("fraud", model="whales", test=whales, **FIXED)
    found = {finding["rule"]: finding["detail"] for finding in run.findings}
    assert re.match(r"Just 2 of \d+ positives carry over half", found["money-concentrated"])
    assert "savings are -" in found["no-better-than-trivial"]


def test_decision_curves_are_drawn_for_probabilities_on_validation(log):
    rows, risks = payments(1), np.arange(100) / 100
    curve = Curve.of(Predictions(("0", "1"), rows["label"].values, scores=rows["score"].values))

    def benefit(alert, risk):
        return (alert * np.where(rows["label"], 1, -risk / (1 - risk))).mean()

    expected = [benefit(rows["score"] >= risk, risk) for risk in risks]
    assert net_benefit(curve.at(risks), risks) == pytest.approx(expected)
    everything = of_alerting_on_all(rows["label"].mean(), risks)
    assert everything == pytest.approx([benefit(1, risk) for risk in risks])
    planned(log)
    record(log)
    log.report("fraud", output="fraud.md")
    with open("fraud.md", encoding="utf-8") as report:
        assert f"| {expected[10]:.4f} | {expected[20]:.4f} |" in report.read()
    log.record("faults", model="m", validation=rows.eval("score = 9 * score"))
    log.report("faults", output="faults.md")
    with open("faults.md", encoding="utf-8") as report:
        assert "Decision curves" not in report.read()
