"""`errors` and `predictions`: the right rows, rightly joined, and test reads on record."""

import csv
import io

import numpy as np
import pandas as pd
import pytest
from helpers import COUNTS, REASON, simulated
from scipy.special import logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import fbeta_score
from sklearn.model_selection import TimeSeriesSplit

import evallog

SMALL = {"rows": 500, "prevalence": 0.15}
FIXED = {"threshold": 0.5, "threshold_source": "fixed"}


@pytest.fixture
def log():
    with evallog.connect() as opened:
        opened.plan("faults", beta=2, rationale=REASON)
        yield opened


def table(rows_seed=1, model_seed=0, **more):
    frame = simulated(rows_seed, model_seed, **SMALL | more)
    return frame.assign(text=[f"note {row}" for row in range(len(frame))], site=frame.index % 3)


def record(log, model="gbm", model_seed=0, test_rows=2, experiment="faults", **more):
    splits = {"validation": table(1, model_seed), "test": table(test_rows, model_seed)}
    return log.record(experiment, model=model, **splits, **more)


def wrong(frame, threshold):
    return frame[(frame.score >= threshold) != frame.label]


def inspected(log, run):
    return "test-inspected" in [finding["rule"] for finding in log.show(run).findings]


def test_lists_the_wrong_rows_most_confident_first_with_the_users_columns(log):
    run, shuffled = record(log), table().sample(frac=1, random_state=0)
    found = log.errors(run, data=pd.concat([table(2), shuffled]).drop(columns="score"))
    expected = wrong(table(), run.threshold)
    margins = logit(expected.score) - logit(run.threshold)
    expected = expected.iloc[np.argsort(-margins.abs().to_numpy())]
    assert found.id.tolist() == expected.id.tolist()
    assert found.text.tolist() == expected.text.tolist()
    assert found.score.tolist() == expected.score.tolist()
    assert found.kind.tolist() == ["missed" if y else "false-alarm" for y in expected.label]
    assert shuffled.id.iloc[found.position - 500].tolist() == found.id.tolist()
    assert log.errors(run, data=shuffled, limit=3).id.tolist() == expected.id.tolist()[:3]
    assert list(log.errors(run, limit=0)) == list(log.errors(run))


@pytest.mark.parametrize("low", [False, True])
def test_a_sure_miss_comes_before_a_doubtful_alarm_under_a_low_threshold(log, cli, low):
    scores = np.array([0.3, 0.001, 0.04, 0.99, 0.0, 0.5, 0.01])
    frame = pd.DataFrame({"label": [0, 1, 1, 0, 1, 1, 0], "score": 1 - scores if low else scores})
    fixed = FIXED | {"threshold": 0.95 if low else 0.05, "lower_is_positive": low}
    run = log.record("faults", model="gbm", validation=frame.assign(w=2), weight_col="w", **fixed)
    assert log.errors(run).position.tolist() == [4, 3, 1, 0, 2]
    shown = " ".join(cli("errors", run.id, "--limit", "1").out.split())
    assert "No false alarm is within the --limit." in shown and "without the weights" in shown


def test_only_bare_row_numbers_are_doubted_as_ids(log, caplog):
    named = table().assign(id=lambda rows: [f"t-{row}" for row in rows.index])
    run = log.record("faults", model="named", validation=named)
    log.errors(run, data=named[["id", "text"]].sample(frac=1, random_state=0))
    assert "can confirm" not in caplog.text
    numbered = table(3).assign(id=range(500))
    log.errors(log.record("faults", model="numbered", validation=numbered), data=numbered[["id"]])
    assert "not numbered anew" in caplog.text


def test_a_position_is_given_only_where_it_is_the_row_of_the_file(log):
    assert log.errors(record(log)).position.isna().all()
    plain = table(3, ids=False)
    run = log.record("faults", model="plain", validation=plain)
    assert sorted(log.errors(run).position) == wrong(plain, run.threshold).index.tolist()
    found = log.errors(run, data=plain[["label", "text"]])
    assert found.text.tolist() == [f"note {row}" for row in found.position]
    assert log.predictions(run).score.tolist() == plain.score.tolist()
    plain.loc[0, "label"] = None
    gappy = log.record("faults", model="gappy", validation=plain, drop_missing=True)
    assert log.errors(gappy).position.isna().all()
    with pytest.raises(evallog.InputError, match="without any that were dropped"):
        log.errors(gappy, data=plain)
    assert len(log.errors(gappy, data=plain.dropna())) == len(log.errors(gappy))


@pytest.mark.parametrize(
    ("ids", "change", "message"),
    [
        (False, lambda frame: frame[::-1].drop(columns="score"), "differs from the label"),
        (False, lambda frame: frame[::-1].drop(columns="label"), "scores in another order"),
        (False, lambda frame: frame[1:], "has 499 rows"),
        (True, lambda frame: frame.drop(columns="id"), "can be joined only by id"),
        (True, lambda frame: table(2), "None of the ids"),
        (True, lambda frame: table(2).assign(id=frame.id), "seems to hold other rows"),
        (True, lambda frame: pd.concat([frame, frame[:1]]), "more than once"),
    ],
)
def test_a_table_of_other_rows_is_never_joined(log, ids, change, message):
    run = log.record("faults", model="gbm", validation=table(ids=ids))
    with pytest.raises(evallog.InputError, match=message):
        log.errors(run, data=change(table(ids=ids)))


def test_a_join_that_is_unconfirmed_partial_or_relabelled_gets_a_warning(log, caplog):
    plain = log.record("faults", model="plain", validation=table(3, ids=False))
    log.errors(plain, data=table(3)[["text"]])
    assert "no labels or scores that can confirm" in caplog.text
    run, corrected = record(log), table().drop(columns="score")
    corrected.loc[:3, "label"] = 1 - corrected.label[:4]
    found = log.errors(run, data=corrected[:400])
    assert "lacks 100 of" in caplog.text and "The labels on record are used" in caplog.text
    assert found.text.isna().sum() == len(wrong(table()[400:], run.threshold))


def test_one_file_of_both_splits_with_row_numbers_joins_to_the_right_split(log):
    parts = {"validation": table(1), "test": table(2)}
    both = pd.concat(part.assign(split=name, id=part.index) for name, part in parts.items())
    run = log.record("faults", model="gbm", validation=both[:500], test=both[500:])
    for name, part in parts.items():
        found = log.errors(run, data=both, split=name)
        assert sorted(found.text) == sorted(wrong(part, run.threshold).text)
    with pytest.raises(evallog.InputError, match="seems to hold other rows"):
        log.errors(run, data=both[500:].drop(columns="split"))


def test_against_lists_what_was_fixed_and_broken(log):
    old, new = record(log), record(log, "forest", 1)
    before, after = (set(wrong(table(1, n), run.threshold).id) for n, run in enumerate([old, new]))
    found = log.errors(new, against=old, data=table()[["id"]])
    assert set(found.id[found.kind == "fixed"]) == before - after
    assert set(found.id[found.kind == "broken"]) == after - before
    by_site = log.errors(new, against=old, data=table(), by="site")
    assert by_site.fixed.sum() == len(before - after)
    with pytest.raises(evallog.InputError, match="different test sets"):
        log.errors(new, against=record(log, "late", test_rows=3), split="test")


def test_by_gives_what_a_group_column_would_have_given(log):
    frame = table(2).assign(w=lambda rows: 3 - 2 * rows.label, machine=np.arange(500) // 5)
    reading = {"test": frame, "weight_col": "w", "cluster_col": "machine", **FIXED}
    run = log.record("faults", model="gbm", **reading)
    grouped = log.record("faults", model="grouped", group_col="site", **reading)
    rows = log.wrong_rows(run, split="test", data=frame, by="site").rows
    assert rows == log.wrong_rows(grouped, split="test", by="site").rows
    for row in rows:
        part = frame[frame.site == int(row["value"])]
        oracle = fbeta_score(part.label, part.score >= 0.5, beta=2, sample_weight=part.w)
        assert row["metrics"]["fbeta"] == pytest.approx(oracle)
        assert row["intervals"] == grouped.groups["site"][row["value"]]["intervals"]
    ranges = log.errors(run, split="test", data=frame, by="machine")
    assert sorted(ranges.value) == ["0 to 19", "20 to 39", "40 to 59", "60 to 79", "80 to 99"]
    assert (ranges.fbeta_low < ranges.fbeta).all() and ranges.fbeta.is_monotonic_increasing
    days = frame.assign(day=pd.date_range("2026-01-01", periods=500).astype(str))
    periods = log.errors(run, split="test", data=days, by="day")
    assert min(periods.value) == "2026-01-01 to 2026-04-10" and set(periods.rows) == {100}


def test_low_scores_that_are_positive_are_shown_as_they_were_given(log):
    flipped = table().assign(score=lambda rows: -rows.score)
    high = log.errors(log.record("faults", model="high", validation=table()), data=table())
    run = log.record("faults", model="low", validation=flipped, lower_is_positive=True)
    low = log.errors(run, data=flipped)
    assert low.id.tolist() == high.id.tolist() and low.score.tolist() == (-high.score).tolist()


def test_costs_by_row_give_each_mistake_its_cost(log):
    log.plan("fraud", beta=2, rationale=REASON, metric="savings", cost_fn_col="amount", cost_fp=5)
    frame = table().assign(amount=lambda rows: 10.0 + rows.index)
    run = log.record("fraud", model="gbm", validation=frame)
    found = log.errors(run, data=frame)
    assert found.cost.tolist() == np.where(found.kind == "missed", found.amount, 5).tolist()
    assert found.cost.sum() / 500 == pytest.approx(run.metrics["expected_cost"])
    assert sorted(log.predictions(run).amount) == frame.amount.tolist()
    grouped = log.record("fraud", model="grouped", validation=frame, group_col="site")
    for row in log.errors(run, data=frame, by="site").itertuples():
        assert row.savings == grouped.groups["site"][row.value]["metrics"]["savings"]


def test_incidents_and_alarms_come_once_in_the_order_of_their_peaks(log):
    log.plan("pumps", beta=2, rationale=REASON, unit="incident")
    frame = pd.DataFrame(
        {
            "label": [1, 1, 0, 1, 1, 0, 0, 0, 0, 0, 0, 1, 1],
            "score": [0.1, 0.45, 0.0, 0.3, 0.2, 0.0, 0.55, 0.95, 0.0, 0.6, 0.0, 0.1, 0.9],
            "t": pd.date_range("2026-01-01", periods=13),
        }
    )
    run = log.record("pumps", model="gbm", test=frame, time_col="t", **FIXED)
    found = log.errors(run, split="test")
    assert found.position.tolist() == [6, 3, 9, 0]
    assert found.peak_score.tolist() == [0.95, 0.3, 0.6, 0.45]
    assert found.kind.tolist() == ["false-alarm", "missed"] * 2


def test_many_classes(log):
    rng = np.random.default_rng(0)
    labels, names = rng.integers(3, size=300), np.array(["cat", "dog", "fox"])
    scores = rng.normal(size=(300, 3)) + np.eye(3)[labels]
    frame = pd.DataFrame(scores, columns=names).assign(label=names[labels])
    run = log.record("faults", model="net", validation=frame, class_score={n: n for n in names})
    found, misses = log.errors(run), np.flatnonzero(scores.argmax(1) != labels)
    assert found.position.tolist() == misses[np.argsort(-scores.max(1)[misses])].tolist()
    assert set(found.kind) == {"wrong"}
    assert found.predicted.tolist() == names[scores.argmax(1)[found.position]].tolist()
    assert log.predictions(run)["score.fox"].tolist() == frame.fox.tolist()


@pytest.mark.parametrize("ids", [True, False])
def test_each_fold_is_judged_at_its_own_threshold(log, ids):
    repeats = pd.concat(
        table(1, n, ids=ids).assign(rep=n, fold=(np.arange(500) + n) % 4) for n in range(2)
    )
    run = log.record("faults", model="cv", validation=repeats, fold_col="fold", repeat_col="rep")
    by_fold = run.cross_validation["by_fold"]
    cuts = {(int(fold["repeat"]), int(fold["fold"])): fold["threshold"] for fold in by_fold}
    expected = wrong(repeats, [cuts[key] for key in zip(repeats.rep, repeats.fold, strict=True)])
    found = log.errors(run, data=repeats)
    assert dict(zip(found.text, found.repeats, strict=True)) == dict(expected.text.value_counts())
    kept = log.predictions(run)
    assert (kept.label != kept.predicted).sum() / 2 == run.confusion["fp"] + run.confusion["fn"]
    later = log.record("faults", model="cv", test=table(2, ids=ids), threshold_from=run)
    assert len(log.errors(later))


def test_the_rows_of_cross_validate_are_found_in_its_x(log):
    frame = table().sample(frac=1, random_state=0)
    X, y = frame[["score"]].rename(columns={"score": "x"}), frame.label
    whole = log.cross_validate("faults", LogisticRegression(), X, y, cv=3)
    kept = log.predictions(whole)
    assert y.iloc[kept.position].astype(str).tolist() == kept.label.tolist()
    assert log.errors(whole).position.equals(log.errors(whole, data=X).position)
    part = log.cross_validate("faults", LogisticRegression(C=2), X, y, cv=TimeSeriesSplit(3))
    for run in (whole, part):
        found = log.errors(run, data=X.assign(label=y))
        assert X.x.iloc[found.position].tolist() == found.x.tolist()
        assert y.iloc[found.position].astype(str).tolist() == found.label.tolist()
        with pytest.raises(evallog.InputError, match="in another order"):
            log.errors(run, data=X.assign(label=y).sort_index())
    with pytest.raises(evallog.InputError, match="may be the row numbers"):
        log.errors(whole, data=X.assign(id=X.index))


def test_runs_without_rows_say_why_and_open_submissions_are_not_shown(log):
    run, scores = record(log), table(3).drop(columns="label")
    waiting = log.submit("faults", model="next", test_set="june", test=scores, **FIXED)
    for read in (log.errors, log.predictions):
        with pytest.raises(evallog.InputError, match="still waits for its labels"):
            read(waiting.id, split="test")
    with pytest.raises(evallog.InputError, match="recorded from counts"):
        log.errors(log.record("faults", model="old", **COUNTS))
    with pytest.raises(evallog.InputError, match='pass split="test"'):
        log.errors(log.record("faults", model="bare", test=table(4), **FIXED))
    log.prune("faults")
    with pytest.raises(evallog.InputError, match="were pruned"):
        log.errors(run, split="test")
    assert log.history(kind="inspection").empty


@pytest.mark.parametrize("read", ["errors", "predictions"])
def test_test_inspected(db, read):
    """Candidates that come to a set after its rows were read are marked."""
    log = evallog.connect(db)
    for name in ("faults", "other"):
        log.plan(name, beta=2, rationale=REASON)
    first = record(log, seed=0)
    getattr(log, read)(first)
    earlier = record(log, "earlier", 1)
    assert log.history(kind="inspection").empty
    for _ in range(2):
        getattr(log, read)(first, split="test")
    assert log.history(kind="inspection").run.tolist() == [first.id]
    assert len(log.compare("faults").looks) == 2
    honest = [first, earlier, record(log, "gbm", 2, seed=1), record(log, "fresh", 3, test_rows=5)]
    later = [record(log, "later", 4), record(log, "elsewhere", 5, experiment="other")]
    assert [inspected(log, run) for run in honest + later] == [False] * 4 + [True] * 2
    assert log.verify().ok


def test_test_rows_that_are_read_as_validation_go_on_record_too(log):
    record(log)
    log.errors(log.record("faults", model="peek", validation=table(2, 1)))
    assert inspected(log, record(log, "later", 2))


def test_labels_that_are_corrected_after_reading_them_mark_no_earlier_candidate(log, caplog):
    run = record(log, test_set="june")
    doubtful = log.errors(run, split="test", data=table(2), limit=3)
    truth = doubtful[["id", "predicted"]].rename(columns={"predicted": "label"})
    [corrected] = log.relabel("faults", test_set="june", truth=truth, reason=REASON).runs
    assert not inspected(log, corrected)
    left = log.errors(corrected, split="test", data=table(2))
    assert len(left) == len(log.errors(run, split="test")) - 3 and "is superseded" in caplog.text
    labels = table(2).label.where(~table(2).id.isin(truth.id), 1 - table(2).label)
    later = log.record(
        "faults", model="next", validation=table(1, 1), test=table(2, 1).assign(label=labels)
    )
    assert inspected(log, later)
    log.plan("faults", min_recall=0.95, amend=REASON)
    retuned = log.retune(corrected, reason=REASON)
    assert len(log.errors(retuned)) == len(wrong(table(), retuned.threshold))


def test_users_text_stays_text(log, cli):
    run = record(log)
    table().assign(text="=cmd()\x1b[2J\nnext", kind="mine", code="007").to_csv(
        "rows.csv", index=False
    )
    words = ["errors", run.id, "--data", "rows.csv", "--limit", 2]
    shown = cli(*words).out
    assert "\x1b" not in shown and "most confident first" in shown
    row = next(csv.DictReader(io.StringIO(cli(*words, "--csv").out)))
    assert row["text"].startswith("'=cmd()\\x1b") and row["data.kind"] == "mine"
    first, _ = cli(*words, "--json").json
    assert list(first)[:6] == ["position", "kind", "label", "predicted", "score", "id"]
    assert (first["text"], first["code"]) == ("=cmd()\x1b[2J\nnext", "007")
