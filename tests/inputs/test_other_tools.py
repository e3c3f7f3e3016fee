"""Predictions as other tools write them. The rows are simulated, and scikit-learn is the oracle."""

import json
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from input_helpers import as_csv, by_class, by_score, notes, rejection, saved
from scipy.special import logit, softmax
from sklearn import metrics as sk

Y = np.array([1, 0, 0, 1, 0, 0, 0, 1, 0, 0, 1, 0])
P = np.array([0.91, 0.12, 0.33, 0.64, 0.07, 0.58, 0.21, 0.42, 0.16, 0.04, 0.83, 0.27])
SAID, SURE = (P >= 0.5).astype(int), np.maximum(P, 1 - P).round(2)
COUNTS = dict(zip(("tn", "fp", "fn", "tp"), sk.confusion_matrix(Y, SAID).ravel(), strict=True))
BEST_F2 = max(sk.fbeta_score(Y, cut <= P, beta=2) for cut in P)
WORDS = np.array(["no", "yes"])
FIXED = "--threshold-source fixed"
HALF = f"--threshold 0.5 {FIXED}"


def table(name="t.csv", sep=",", **columns):
    return saved(as_csv(pd.DataFrame(columns), sep=sep), name)


@pytest.fixture
def run(log, cli):
    def recorded(words, expect=0):
        found = cli(
            "record", "faults", "--model", "m", "--json", *shlex.split(words), expect=expect
        )
        return found.json["error"]["message"] if expect else found.json

    return recorded


def assert_usual(found):
    assert found["metrics"]["roc_auc"] == pytest.approx(sk.roc_auc_score(Y, P))
    assert found["metrics"]["average_precision"] == pytest.approx(sk.average_precision_score(Y, P))
    if found["threshold_source"] == "validation":
        assert found["metrics"]["fbeta"] == pytest.approx(BEST_F2)
    else:
        assert found["confusion"] == COUNTS


def said(found):
    return " ".join(found["notes"])


SHIFT = np.random.default_rng(0).normal(0, 3, 12)
LOGITS = np.column_stack([SHIFT, SHIFT + logit(P)])


def test_logits(log, run):
    assert sk.roc_auc_score(Y, LOGITS[:, 1]) < 0.9
    path = table(label=Y, logit_0=LOGITS[:, 0], logit_1=LOGITS[:, 1])
    scores = "--class-score 0=logit_0 --class-score 1=logit_1"
    assert_usual(run(f"--test {path} {scores} {FIXED}"))
    assert_usual(chosen := run(f"--validation {path} {scores}"))
    assert "minus the other's" in said(chosen)
    assert_usual(log.record("faults", model="pair", validation=(Y, LOGITS)).to_dict())


@pytest.mark.parametrize(
    "scale", [lambda p: p, lambda p: p * 100, lambda p: p * 500, np.log, logit]
)
def test_two_scores_that_give_each_other_keep_their_scale(log, scale):
    both = scale(softmax(LOGITS, 1))
    two, one = (log.record("faults", model="m", validation=(Y, x)) for x in (both, both[:, 1]))
    assert two.threshold == one.threshold and not two.notes


def test_a_threshold_on_logits_travels_even_to_a_single_row(log):
    lender = log.record("faults", model="m", validation=(Y, LOGITS))
    other = np.tile(LOGITS[::-1] * 1.01, (2, 1))
    later = log.record(
        "faults", model="m", test=(np.tile(Y[::-1], 2), other), threshold_from=lender.id
    )
    assert later.confusion == {name: 2 * count for name, count in lender.confusion.items()}
    # These add up to 1 by chance, and 0.1 alone would be above the threshold.
    batch = {"a": [0.9], "b": [0.1]}
    assert log.observe(lender.id, batch=batch, class_score={0: "a", 1: "b"}).alerts == 0


def test_fasttext(run):
    names = np.array(["__label__ham", "__label__spam"])
    sure = np.where(P == 0.04, 1.00001, SURE)
    path = table("t.txt", " ", label=names[Y], pred=names[SAID], prob=sure)
    given = f"--validation {path} --positive __label__spam"
    assert "--score-is-confidence" in said(run(given))
    assert_usual(run(f"{given} --score-is-confidence"))


@pytest.mark.parametrize("copies", [1, 2])
def test_confidences_as_percentages(run, copies):
    columns = {"label": Y, "pred": SAID, "score": 100 * SURE}
    path = table(**{name: np.tile(each, copies) for name, each in columns.items()})
    assert "between 50 and 100" in said(run(f"--validation {path}"))
    assert "by 100" in run(f"--validation {path} --score-is-confidence", expect=2)


def test_caret_with_every_candidate(run):
    one = pd.DataFrame(
        {"obs": WORDS[Y], "yes": P, "rowIndex": range(1, 13), "Resample": [*"ab"] * 6}
    )
    every = pd.concat(one.assign(mtry=m, yes=P ** (m / 2)) for m in (2, 4, 6))
    message = said(run(f"--validation {saved(as_csv(every))} --score-col yes"))
    assert "'rowIndex'" in message and "repeats" in message and "differ in 'mtry'." in message
    assert not run(f"--validation {saved(as_csv(one))} --score-col yes")["notes"]
    both = pd.concat([one.assign(split="val"), one.assign(split="test", yes=P * 0.937)])
    assert "repeats" not in said(run(f"--predictions {saved(as_csv(both))} --score-col yes"))


def test_a_feature_named_like_a_score(run):
    feature = np.arange(12) % 5 + 1
    path = table(P1=feature, label=Y, **{"Scored Labels": SAID, "Scored Probabilities": P})
    assert "'Scored Probabilities' are. Choose the score with --score-col" in run(
        f"--validation {path}", expect=2
    )
    assert_usual(run(f"--validation {path} --score-col 'Scored Probabilities'"))
    for rivals in ({"score": feature * 150, "p_default": P}, {"score": feature / 5, "p_prob": P}):
        message = said(run(f"--validation {table(label=Y, **rivals)}"))
        assert f"0 to 1 in '{[*rivals][1]}'" in message
    assert not run(f"--validation {table(label=Y, score=P, prob_0=1 - P, x=P[::-1])}")["notes"]


def test_isolation_forest(run):
    path = table(label=1 - 2 * Y, score=(0.5 - P) / 2, pred=1 - 2 * SAID)
    assert "majority (66.7%). If the rare class" in said(run(f"--validation {path}"))
    assert not run(f"--validation {path} --positive 1 --model named")["notes"]
    inverted = run(f"--validation {path} --positive -1")
    assert "--lower-is-positive" in json.dumps(inverted["findings"])
    assert_usual(found := run(f"--validation {path} --positive -1 --lower-is-positive"))
    assert (found["threshold"] >= (0.5 - P) / 2).sum() == found["confusion"]["tp"] + 1
    assert_usual(run(f"--test {path} --positive -1 --lower-is-positive --threshold 0 {FIXED}"))


def test_isolation_forest_s_predictions(run):
    given = f"--test {table(label=Y, pred=1 - 2 * SAID)} {FIXED}"
    message = run(given, expect=2)
    assert "codings differ" in message and "--map-class" in message and "missing" not in message
    assert run(f"{given} --map-class -1=1 --map-class 1=0")["confusion"] == COUNTS


def test_hugging_face(run):
    rows = pd.DataFrame({"gold": Y, "label": [f"LABEL_{each}" for each in SAID], "score": SURE})
    rows.to_json("t.jsonl", orient="records", lines=True)
    assert "not 'gold'" in run("--validation t.jsonl", expect=2)
    assert "not 'gold'" in said(run("--validation t.jsonl --positive LABEL_1"))
    given = "--validation t.jsonl --label-col gold --prediction-col label --score-is-confidence"
    message = run(given, expect=2)
    assert "--map-class" in message and "missing" not in message
    assert_usual(run(f"{given} --map-class LABEL_0=0 --map-class LABEL_1=1"))


def test_percentages_at_a_threshold_for_probabilities(run):
    path = table(label=Y, probability=(100 * P).round())
    assert "outside the scores, which run from 4 to 91, so every" in said(
        run(f"--test {path} {HALF}")
    )
    assert "so no row" in said(run(f"--validation {path} {HALF} --lower-is-positive"))
    assert not run(f"--test {table(label=Y, probability=99 * P)} --threshold 50 {FIXED}")["notes"]
    path = table(label=Y, probability=(100 * P).round() - 4)
    assert "like percentages" in said(run(f"--test {path} {HALF}"))


@pytest.mark.parametrize("sep", ",; \t")
def test_no_header(run, sep):
    rows = pd.DataFrame({"label": Y, "score": P})
    path = saved(as_csv(rows, header=False, sep=sep, decimal="," if sep == ";" else "."))
    if sep != " ":
        assert "header of test.csv seems to be missing" in run(f"--test {path} {HALF}", expect=2)
    if sep in ",\t":
        assert "--header" in run(f"--test {path} {HALF} --label-col 1 --score-col 0.91", expect=2)
    assert_usual(run(f"--test {path} {HALF} --header label,score"))
    assert "2 fields" in run(f"--test {path} {HALF} --header id,label,score", expect=2)
    assert_usual(run(f"--test {table(score=P, label=Y)} {HALF} --header label,score"))
    trailing = saved(as_csv(rows.assign(nothing=""), header=False, sep=sep), "trailing.csv")
    assert_usual(run(f"--test {trailing} {HALF} --header label,score"))


def test_headers_that_only_look_like_data(log):
    assert by_score(log, table(**{"0": Y, "1": P}), label_col="0", score_col="1").rows == 12
    assert (
        by_score(log, table(churn=Y, **{"0.1": P}), label_col="churn", score_col="0.1").rows == 12
    )


def lines(values, name):
    return saved("".join(f"{each}\n" for each in values), name)


def test_files_matched_by_line(log, run):
    given = f"--test {lines(SAID, 'pred.txt')} --header prediction --truth labels.txt {FIXED}"
    for labels in (Y, ["label", *Y]):
        lines(labels, "labels.txt")
        assert run(f"{given} --by-line")["confusion"] == COUNTS
    lines(Y[1:], "labels.txt")
    assert "12 rows and labels.txt has 11" in run(f"{given} --by-line", expect=2)
    lines([*Y[:3], "", *Y[3:]], "labels.txt"), lines([*SAID[:8], "", *SAID[8:]], "pred.txt")
    assert "line 4 would be paired with line 5" in run(f"{given} --by-line", expect=2)
    # A class may be called as a column of labels is.
    letters = np.array(["n", "y"])
    lines(letters[Y], "labels.txt"), lines(letters[SAID], "pred.txt")
    assert run(f"{given} --by-line --positive y")["confusion"] == COUNTS
    scores, truth = {"id": range(12), "score": P}, {"id": range(11, -1, -1), "label": Y[::-1]}
    assert "leave out by_line" in rejection(by_score, log, scores, truth=truth, by_line=True)
    assert "pairs one file" in rejection(by_score, log, scores, by_line=True)


def test_spark_csv(run):
    Path("out").mkdir()
    for at, rows in enumerate((slice(6), slice(6, 12), slice(0))):
        table(f"out/part-0000{at}-c000.csv", label=Y[rows], score=P[rows])
    Path("out/_SUCCESS").touch()
    assert_usual(found := run("--validation out"))
    assert not found["notes"]


def dense(p):
    return {"type": 1, "size": None, "indices": None, "values": [1 - p, p]}


def test_spark_parquet(run):
    Path("out").mkdir()
    rows = pa.table({"label": Y * 1.0, "probability": [*map(dense, P)], "prediction": SAID * 1.0})
    pq.write_table(rows[:6], "out/part-00000-c000.snappy.parquet")
    pq.write_table(rows[6:], "out/part-00001-c000.snappy.parquet")
    assert_usual(run("--validation out"))
    assert_usual(run(f"--test out {FIXED}"))


def test_spark_through_pandas(run):
    path = table(label=Y * 1.0, probability=[f"[{1 - p},{p}]" for p in P], prediction=SAID * 1.0)
    assert_usual(run(f"--test {path} --prediction-col prediction {FIXED}"))
    assert_usual(run(f"--validation {path}"))


def test_other_ways_to_write_vectors(log):
    matrix = np.column_stack([1 - P, P])
    sparse = [*map(dense, P)]
    sparse[9] = {"type": 0, "size": 2, "indices": [0], "values": [1.0]}
    pd.DataFrame({"label": Y, "probability": [*map(dense, P)]}).to_json(
        "t.jsonl", orient="records", lines=True
    )
    for given in (
        "t.jsonl",
        table(label=Y, score=list(matrix)),
        {"label": Y, "score": matrix},
        {"label": Y > 0, "score": matrix.tolist()},
        pd.DataFrame({"label": Y, "score": P[:, None].tolist()}),
        pa.table({"label": Y, "probability": sparse}),
    ):
        assert_usual(by_score(log, given).to_dict())
    gap = {"label": Y, "score": [None, *matrix.tolist()[1:]]}
    assert "row 1" in rejection(by_score, log, gap)


def test_vectors_are_not_matched_to_named_classes(log):
    """Spark numbers classes by how frequent they are, and scikit-learn alphabetically."""
    rows = {"label": WORDS[Y], "probability": [*map(dense, P)]}
    assert "column of its own" in rejection(by_score, log, rows)
    found = by_class(log, rows | {"prediction": WORDS[SAID]})
    assert found.confusion == COUNTS and "not used" in notes(found)


def test_vectors_of_many_classes(log):
    labels, scores = np.arange(60) % 3, np.random.default_rng(1).dirichlet([1] * 3, 60)
    rows = {"label": labels, "probability": scores.tolist(), "prediction": scores.argmax(1)}
    found = log.record("faults", model="m", validation=rows).metrics
    assert found["roc_auc"] == pytest.approx(sk.roc_auc_score(labels, scores, multi_class="ovr"))
    assert found["accuracy"] == pytest.approx(sk.accuracy_score(labels, scores.argmax(1)))


class Trap:
    def __reduce__(self):
        return Path("unpickled").touch, ()


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz(run, save):
    save("t.npz", y_true=Y, y_score=P, threshold=0.5, names=WORDS, model=np.array([Trap()]))
    assert_usual(run(f"--test t.npz {HALF}"))
    save("t.npz", y_true=WORDS[Y], y_score=P[:, None])
    assert_usual(run("--validation t.npz"))
    save("t.npz", y_true=Y, logits=LOGITS)
    assert_usual(run("--validation t.npz --score-col logits"))
    save("t.npz", y_true=np.array([Trap()] * 12), y_score=P)
    assert "never unpickles" in run("--validation t.npz", expect=2)
    assert not Path("unpickled").exists()


def test_weka(run):
    names = np.array(["2:no", "1:yes"])
    rows = pd.DataFrame({"inst#": range(1, 13), "actual": names[Y], "predicted": names[SAID]})
    rows = rows.assign(error=np.where(Y == SAID, "", "+"), prediction=SURE)
    title, way_on = (
        "\n\n=== Predictions on test data ===\n\n",
        "--score-col prediction --score-is-confidence",
    )
    given = f"--validation {saved(title + as_csv(rows))} --positive 1:yes"
    for more in ("", "--prediction-col predicted"):
        message = run(f"{given} {more}", expect=2)
        assert message.startswith("No score column was found") and way_on in message
    assert_usual(run(f"{given} {way_on}"))
    saved(title + rows.to_string(index=False))
    assert (
        "Where spaces separate" in (message := run(f"{given} {way_on}", expect=2))
        and "CSV" in message
    )


def test_orange(run):
    labels, scores = ["no yes", "class", *WORDS[Y]], ["continuous", "meta", *P]
    path = table("t.tab", "\t", y=labels, **{"Tree (yes)": scores})
    assert "pass --score-col 'Tree (yes)'" in run(f"--validation {path}", expect=2)
    assert "describe the columns" in run(f"--validation {path} --score-col 'Tree (yes)'", expect=2)


def test_torch_tensors(log):
    torch = pytest.importorskip("torch")
    labels, scores = torch.tensor(Y), torch.tensor(P, requires_grad=True)
    for given in (
        (labels, scores),
        (labels, scores.bfloat16()),
        (list(labels), list(scores)),
        (list(labels), list(scores[:, None].bfloat16())),
        {"label": labels.bool(), "score": scores.half()},
        pd.DataFrame({"label": Y}).assign(score=pd.Series(list(scores.detach()), dtype=object)),
    ):
        assert_usual(by_score(log, given).to_dict())
    logits = torch.tensor(LOGITS, requires_grad=True)
    for given in (logits, logits.bfloat16(), list(logits)):
        assert_usual(by_class(log, (labels, given)).to_dict())


class Tensor:
    """What matters of PyTorch's, for where it is not installed: numpy cannot take it as it is."""

    __dlpack__ = ndim = None

    def __init__(self, values, *steps):
        self.values, self.steps = values, steps

    def __len__(self):
        return len(self.values)

    def detach(self):
        return Tensor(self.values, *self.steps, "detach")

    def cpu(self):
        return Tensor(self.values, *self.steps, "cpu")

    def double(self):
        return Tensor(self.values, *self.steps, "double")

    def is_floating_point(self):
        return True

    def numpy(self):
        assert {*self.steps} == {"detach", "cpu", "double"}
        return np.asarray(self.values)


def test_what_is_like_a_tensor(log):
    for scores in (Tensor(P), [*map(Tensor, P)], [Tensor([each]) for each in P]):
        assert_usual(by_score(log, (Y, scores)).to_dict())
