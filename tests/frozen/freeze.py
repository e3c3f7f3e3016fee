"""Freezes a small log of simulated runs, with every kind of entry, at the current schema version.

Run it once for each new version. What it wrote for a released version is never made again.
"""

import contextlib
import gzip
import json
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import evallog
from evallog.store.schema import REVISIONS

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent))

from helpers import COUNTS, REASON, simulated  # noqa: E402


def splits(model_seed=0):
    names = {"validation": 1, "test": 2}
    rows = {name: simulated(at, model_seed, 300, 0.15, 3) for name, at in names.items()}
    return {name: each.assign(site=["north", "남부"] * 150) for name, each in rows.items()}


# The share of positives of each label. "rare" has too few for a threshold of its own.
TAGS = {"spam": 0.2, "threat": 0.1, "rare": 0.02}
TAG_COLUMNS = {"label_score": {tag: f"{tag}_score" for tag in TAGS}}


def tagged(seed):
    """Rows with three labels, of which "threat" is not assessed on the first ten."""
    rows = pd.DataFrame({"id": [f"post-{seed}-{row}" for row in range(300)]})
    for at, (tag, prevalence) in enumerate(TAGS.items()):
        part = simulated(100 * seed + at, 0, 300, prevalence, 3)
        rows[tag], rows[f"{tag}_score"] = part.label.astype("Int64"), part.score
    rows.loc[:9, "threat"] = None
    return rows


def record_faults(log):
    deployment = {"events_per_day": 1000, "deploy_prevalence": 0.1, "cost_fn": 9, "cost_fp": 1}
    log.plan("faults", beta=2, rationale=REASON, min_recall=0.5, **deployment)
    log.plan("faults", recall_confidence=0.9, amend="The floor must hold on new data.")

    def record(model, **options):
        return log.record("faults", model=model, **options)

    labels = {
        "params": {"depth": 6, "layers": [2, 3]},
        "tags": {"team": "디스크"},
        "note": "First.",
    }
    champion = record("gbm", seed=0, group_col="site", **labels, **splits())
    daily = record("forest", seed=0, validation=splits(1)["validation"])
    final = record("forest", seed=0, test=splits(1)["test"], threshold_from=daily)
    fixed = {"threshold": 0.5, "threshold_source": "fixed"}
    record("weighted", test=splits(2)["test"].assign(w=[1, 2.5] * 150), weight_col="w", **fixed)
    counted = splits(3)["test"][["label", "score"]].round(1).value_counts().reset_index(name="n")
    record("counted", test=counted, count_col="n", test_set="march", **fixed)
    rates = {"precision": "0.640", "recall": "0.730", "support": 100, "prevalence": 0.02}
    vendor = record("vendor", threshold_source="external", **rates)
    log.waive(vendor, "threshold-unverified", reason="The vendor chose it.")
    log.retract(record("counts", **COUNTS), reason="Typed wrongly.")
    with contextlib.suppress(evallog.Refused):
        record("cheat", **COUNTS | {"threshold_source": "test"})
    Path("past.csv").write_text("model,date,tp,fp,fn,tn\nold,2024-03-01,60,40,40,4860\n")
    log.import_table("faults", "past.csv")
    log.compare("faults", champion, final, save="Before the release.")
    log.promote(final, reason="The first.")
    log.promote(champion, reason="Cheaper to run.")
    log.promote(final, alias="shadow", reason="To watch it.")
    log.demote("faults@shadow", reason="Seen enough.")
    log.observe(champion, events=7000, alerts=900, confirmed=600, missed=100.5, days=7)
    log.observe(champion, batch=simulated(3, rows=300))


def record_parts(log):
    log.plan("parts", metric="balanced_accuracy", rationale="Every kind of part matters alike.")
    rng, kinds = np.random.default_rng(0), ["fan", "disk", "cable"]
    for model in ("pruned", "kept"):
        codes = np.arange(90) % 7 % 3
        scores = rng.dirichlet(np.ones(3), 90) + 0.4 * np.eye(3)[codes]
        rows = pd.DataFrame(scores / 1.4, columns=kinds).assign(label=np.array(kinds)[codes])
        log.record("parts", model=model, test=rows, class_score={kind: kind for kind in kinds})
        if model == "pruned":
            log.prune("parts")


def record_patients(log):
    terms = {"min_specificity": 0.8, "promote_on": "cross-validation"}
    log.plan("patients", beta=2, rationale="A missed case costs more than a second test.", **terms)
    rows, patient = simulated(4, 0, 300, 0.15, 3), np.arange(300) // 3
    repeats = [rows.assign(patient=patient, fold=patient // size % 3, r=size) for size in (1, 2)]
    options = {"cluster_col": "patient", "fold_col": "fold", "repeat_col": "r"}
    run = log.record("patients", model="lda", validation=pd.concat(repeats), **options)
    log.promote(run, reason="There is no test set.")


def record_payments(log):
    terms = {"require_blind": True, "max_test_looks": 3}
    log.plan("payments", beta=0.5, rationale="A blocked card costs more than a refund.", **terms)
    months = [simulated(5 + at, 0, 300, 0.15, 3) for at in range(4)]
    validation, *tests = (each.assign(score=1 - each.score) for each in months)
    first = {"validation": validation, "model_version": "1", "lower_is_positive": True}
    for name, test in zip(("february", "april", "may"), tests, strict=True):
        how = first if name == "february" else {"threshold_from": "payments@champion"}
        log.submit("payments", model="knn", test=test.drop(columns="label"), test_set=name, **how)
        if name != "may":
            (run,) = log.reveal("payments", test_set=name, truth=test[["id", "label"]]).runs
        if name == "february":
            log.attach(run, artifact="s3://models/knn/1", artifact_sha256="ab" * 32)
            log.promote(run, reason="The first.")
    counts = {"events": 5000, "alerts": 700, "confirmed": 500}
    log.observe("payments@champion", audited=400, audit_found=20, **counts)


def record_team(log):
    """Reviewers, a description, corrected labels, a new threshold, and a copy from another log."""
    terms = {"beta": 2, "rationale": REASON, "reviewer": ["reviewer"], "protect": ["canary"]}
    with as_the_reviewer():
        log.plan("team", **terms, events_per_day=1000, max_alerts_per_day=300)
    log.plan("team", describe={"intended-use": "Picks disks to swap.", "limits": "Not for 테이프."})
    validation, test = (simulated(at, 0, 300, 0.15, 3) for at in (11, 12))
    run = log.record("team", model="gbm", validation=validation, test=test, test_set="june")
    with evallog.connect("laptop.db") as laptop:
        laptop.plan("team", beta=2, rationale=REASON)
        laptop.record("team", model="draft", validation=simulated(11, 1, 300, 0.15, 3))
    log.copy("team", source="laptop.db")
    approve_and_promote(log, run)
    log.errors(run, split="test", limit=3)
    log.retract(log.observe(run, events=1000, alerts=9), reason="Counted the wrong day.")
    corrected = test[test.label == 0][["id", "label"]][:4].assign(label=1)
    with as_the_reviewer():
        log.relabel("team", test_set="june", truth=corrected, reason="Four disks failed later.")
        log.plan("team", max_alerts_per_day=100, amend="Review capacity fell.")
    approve_and_promote(log, log.retune("team@champion", reason="Review capacity fell."))


@contextlib.contextmanager
def as_the_reviewer():
    os.environ["EVALLOG_USER"] = "reviewer"
    yield
    os.environ["EVALLOG_USER"] = "tester"


def approve_and_promote(log, run):
    with as_the_reviewer():
        log.approve(run, reason="It meets the plan.")
    log.promote(run, reason="Approved.")


def record_sampled(log):
    log.plan("sampled", beta=2, rationale=REASON)
    validation, test = simulated(13, 0, 300, 0.15, 3), simulated(14, 0, 900, 0.15, 3)
    scores = test.drop(columns="label")
    log.submit("sampled", model="gbm", validation=validation, test=scores, test_set="july")
    log.sample("sampled", test_set="july", data=scores[["id"]], labels=200, output="to-label.csv")
    labels = pd.read_csv("to-label.csv")[["id"]].merge(test[["id", "label"]])
    log.reveal("sampled", test_set="july", truth=labels)


def record_money(log):
    prices = {"metric": "savings", "cost_fn_col": "amount", "cost_fp": 15}
    log.plan("money", beta=2, rationale="A miss loses the payment.", **prices)
    amounts = np.random.default_rng(0).lognormal(4.5, 1, 300).round(2)
    months = (simulated(at, 0, 300, 0.15, 3).assign(amount=amounts) for at in (15, 16, 17))
    run = log.record("money", model="gbm", validation=next(months), test=next(months))
    log.promote(run, reason="The first.")
    log.observe(run, batch=next(months))


def record_outages(log):
    log.plan("outages", unit="incident", beta=2, rationale="A missed outage floods a cellar.")

    def month(number):
        rng = np.random.default_rng(number)
        label = (rng.random(100) < 0.2).repeat(4).astype(int)
        times = pd.date_range(f"2025-0{number}", periods=200, freq="h")
        rows = {"time": [*times, *times], "pump": ["a"] * 200 + ["b"] * 200, "label": label}
        return pd.DataFrame(rows).assign(score=2.5 * label + rng.normal(size=400))

    columns = {"time_col": "time", "cluster_col": "pump"}
    run = log.record("outages", model="forecast", validation=month(1), test=month(2), **columns)
    log.promote(run, reason="The first.")
    log.observe(run, batch=month(3))


def record_tags(log):
    log.plan("tags", multi_label=True, beta=2, rationale="Missed abuse harms users.")
    log.plan("tags", for_label="threat", beta=4, rationale="A missed threat may cost a life.")
    run = log.record("tags", model="gbm", validation=tagged(21), test=tagged(22), **TAG_COLUMNS)
    log.promote(run, reason="The first.")
    log.observe(run, batch=tagged(23))


def main():
    folder = HERE / REVISIONS[-1]
    folder.mkdir()
    os.environ["EVALLOG_USER"] = "tester"
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        with evallog.connect("log.db") as log:
            record_faults(log)
            record_parts(log)
            record_patients(log)
            record_payments(log)
            record_team(log)
            record_sampled(log)
            record_money(log)
            record_outages(log)
            record_tags(log)
            log.export(folder / "export.jsonl.gz")
            facts = {
                "head": log.verify().head,
                "runs": log.run_rows(retracted=True),
                "aliases": log.alias_rows(),
            }
        (folder / "log.db.gz").write_bytes(gzip.compress(Path("log.db").read_bytes(), mtime=0))
    for name, rows in splits().items():
        rows.to_csv(folder / f"simulated_{name}.csv", index=False)
    (folder / "facts.json").write_text(json.dumps(facts, indent=1) + "\n")


if __name__ == "__main__":
    main()
