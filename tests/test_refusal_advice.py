"""Each refusal prints a command. A user who fills in its placeholders and runs it gets on."""

import ast
import re

import numpy as np
import pytest
from helpers import REASON, ROOT, WHY, page, simulated
from people import on_file, on_server, printed_commands  # noqa: F401
from sklearn.metrics import precision_recall_curve

CASES = {}
PLAN = ["plan", "faults", "--beta", "2", "--rationale", REASON]
RECORD = ["record", "faults", "--model", "gbm"]
BOTH = ["--validation", "val.csv", "--test", "test.csv"]
# These files have a label column that evallog does not guess, so advice must pass the flag on.
COLUMN = ["--label-col", "broke"]
FILES = {
    "VALIDATION_FILE": "val.csv",
    "TEST_FILE": "test.csv",
    "FRESH_TEST_FILE": "fresh.csv",
    "SCORES_FILE": "fresh-scores.csv",
    "NAME": "fresh",
}


class Story:
    """What leads up to a refusal. Ann does the work, and whoever is asked runs the advice."""

    def __init__(self, people, cli):
        self.people, self.cli = people, cli
        self.advised, self.placeholders, self.repeat = people.ann, dict(FILES), False
        self.rows = {}
        for name, rows, model in [("val", 1, 0), ("test", 2, 0), ("fresh", 3, 0), ("val2", 4, 0)]:
            self.write(name, simulated(rows, model, rows=800))
        self.write("rival", simulated(2, 1, rows=800))

    def write(self, name, rows):
        self.rows[name] = rows
        rows.rename(columns={"label": "broke"}).to_csv(f"{name}.csv", index=False)
        rows.drop(columns="label").to_csv(f"{name}-scores.csv", index=False)

    def does(self, *words, person="ann"):
        return getattr(self.people, person).types(self.cli, *words, "--json").json

    def records(self, *words):
        return self.does(*RECORD, *(words or BOTH), *COLUMN)["id"]

    def reviewed(self, *terms):
        """Plans with rita as the reviewer, who then runs the advice."""
        self.does(*PLAN, "--reviewer", "rita", *terms)
        self.advised = self.people.rita

    def reveals(self, name, *submissions):
        for words in submissions:
            test = ["--test-set", name, "--test", f"{name}-scores.csv"]
            self.does("submit", "faults", *words, *test, *COLUMN)
        truth = ["--test-set", name, "--truth", f"{name}.csv", *COLUMN]
        return [run["id"] for run in self.does("reveal", "faults", *truth)["runs"]]


def refusal(code):
    """Registers a function that tells a story, and returns the command that is then refused."""

    def register(tell):
        CASES[tell.__name__] = code, tell
        return tell

    return register


def promote(run, *flags):
    return ["promote", run, "--reason", REASON, *flags]


def declared(threshold, source="validation"):
    flags = ["--threshold", threshold, "--threshold-source", source]
    return [*RECORD, "--test", "test.csv", *flags, *COLUMN]


@refusal("tuned-on-test")
def a_threshold_from_test(story):
    story.does(*PLAN)
    return declared(0.3, "test")


@refusal("tuned-on-test")
def a_threshold_from_test_under_a_blind_plan(story):
    story.does(*PLAN, "--require-blind")
    return declared(0.3, "test")


@refusal("rationale-missing")
def a_plan_without_a_reason(story):
    return ["plan", "faults", "--beta", "0.5", "--rationale", "todo"]


@refusal("rationale-missing")
def a_rewording_without_a_reason(story):
    story.does("plan", "faults", "--beta", "0.5", "--rationale", REASON)
    return ["plan", "faults", "--rationale", "todo", "--amend", WHY]


@refusal("rationale-missing")
def an_amendment_without_a_reason(story):
    story.does(*PLAN)
    return ["plan", "faults", "--min-precision", "0.4", "--amend", "x"]


@refusal("plan-conflict")
def another_beta(story):
    story.reviewed()
    story.repeat = True
    return [*RECORD, *BOTH, *COLUMN, "--beta", "1"]


@refusal("splits-overlap")
def one_file_as_both_splits(story):
    story.does(*PLAN)
    return [*RECORD, "--validation", "test.csv", "--test", "test.csv", *COLUMN]


@refusal("splits-overlap")
def retuning_on_test(story):
    story.does(*PLAN)
    story.placeholders["VALIDATION_FILE"] = "val2.csv"
    return ["retune", story.records(), "--validation", "test.csv", "--reason", WHY]


@refusal("threshold-is-test-optimum")
def the_test_optimum(story):
    story.does(*PLAN)
    precision, recall, scores = precision_recall_curve(
        *story.rows["test"][["label", "score"]].T.values
    )
    return declared(scores[np.argmax(precision * recall / (4 * precision + recall + 1e-300))])


@refusal("threshold-retried")
def a_second_declared_threshold(story):
    story.does(*PLAN)
    story.does(*declared(0.3))
    return declared(0.4)


@refusal("threshold-retried")
def a_second_verified_threshold(story):
    story.does(*PLAN)
    story.records()
    story.placeholders["VALIDATION_FILE"] = "val2.csv"
    return [*RECORD, "--validation", "val2.csv", "--test", "test.csv", *COLUMN]


@refusal("unverified")
def a_declared_threshold(story):
    story.does(*PLAN, "--require-verified")
    return declared(0.3)


@refusal("unverified")
def retuning_on_decisions(story):
    story.does(*PLAN, "--require-verified")
    rows = story.rows["val2"]
    story.write("hard", rows.assign(score=(rows.score > 0.4).astype(float)))
    story.placeholders["VALIDATION_FILE"] = "val2.csv"
    return ["retune", story.records(), "--validation", "hard.csv", "--reason", WHY]


@refusal("not-blind")
def labels_with_the_run(story):
    story.does(*PLAN, "--require-blind")
    return [*RECORD, *BOTH, *COLUMN]


@refusal("not-blind")
def submitting_after_the_reveal(story):
    story.does(*PLAN)
    story.reveals("test", ["--model", "gbm", "--validation", "val.csv"])
    late = ["--validation", "val.csv", "--test", "rival-scores.csv", "--test-set", "test"]
    return ["submit", "faults", "--model", "late", *late, *COLUMN]


@refusal("test-budget-spent")
def one_candidate_too_many(story):
    story.does(*PLAN, "--max-test-looks", "1")
    story.records()
    files = ["--validation", "val.csv", "--test", "rival.csv"]
    return ["record", "faults", "--model", "rival", *files, *COLUMN]


@refusal("not-promotable")
def a_validation_run(story):
    story.does(*PLAN)
    story.placeholders["SCORES_FILE"] = "test.csv"
    return promote(story.records("--validation", "val.csv"))


@refusal("not-promotable")
def a_validation_run_under_a_blind_plan(story):
    story.does(*PLAN, "--require-blind")
    return promote(story.records("--validation", "val.csv"))


@refusal("not-promotable")
def a_run_that_proved_not_to_be_blind(story):
    story.does(*PLAN, "--require-blind")
    (champion,) = story.reveals("test", ["--model", "gbm", "--validation", "val.csv"])
    story.does(*promote(champion))
    story.reveals("val2", ["--model", "new", "--validation", "val.csv"])
    story.write("late", simulated(4, 1, rows=800))
    return promote(story.records("--threshold-from", champion, "--test", "late.csv"))


@refusal("not-promotable")
def a_retracted_run(story):
    story.does(*PLAN)
    return promote(story.does("retract", story.records(), "--reason", WHY)["id"])


@refusal("not-promotable")
def a_missed_floor(story):
    story.does(*PLAN, "--min-recall", "0.99", "--min-precision", "0.99")
    return promote(story.records())


@refusal("not-promotable")
def an_audit_error(story):
    story.reviewed()
    story.records()
    story.does("plan", "faults", "--beta", "1", "--amend", WHY, person="rita")
    story.repeat = True
    return promote(story.records(), "--alias", "shadow")


@refusal("not-promotable")
def no_approval(story):
    story.reviewed()
    story.repeat = True
    return promote(story.records())


@refusal("not-promotable")
def a_superseded_run(story):
    story.does(*PLAN)
    run = story.records(*BOTH, "--test-set", "q1")
    story.write("corrected", story.rows["test"].head(9).assign(label=1))
    story.does("relabel", "faults", "--test-set", "q1", "--truth", "corrected.csv", "--reason", WHY)
    return promote(run)


@refusal("not-promotable")
def a_retuned_model_that_was_never_promoted(story):
    story.does(*PLAN)
    retuned = story.does("retune", story.records(), "--validation", "val2.csv", "--reason", WHY)
    story.placeholders["SCORES_FILE"] = "fresh.csv"
    return promote(retuned["id"])


@refusal("not-promotable")
def no_better_than_the_champion(story):
    story.does(*PLAN)
    story.does(*promote(story.records()))
    rival = story.records("--validation", "val2.csv", "--test", "rival.csv", "--param", "depth=2")
    return promote(rival, "--require-better")


def _champion_missed_a_round(story, *terms):
    story.does(*PLAN, *terms)
    story.write("test", simulated(2, rows=800, skill=0.8))
    (old,) = story.reveals("test", ["--model", "old", "--validation", "val.csv"])
    story.does(*promote(old))
    (new,) = story.reveals("fresh", ["--model", "new", "--validation", "val2.csv"])
    story.write("old-on-fresh", simulated(3, 1, rows=800, skill=0.8))
    story.placeholders["SCORES_FILE"], story.repeat = "old-on-fresh.csv", True
    return promote(new, "--require-better")


@refusal("not-promotable")
def the_champion_missed_a_round(story):
    return _champion_missed_a_round(story)


@refusal("not-promotable")
def the_champion_missed_a_round_of_a_blind_plan(story):
    return _champion_missed_a_round(story, "--require-blind")


@refusal("not-a-reviewer")
def amending(story):
    story.reviewed("--min-recall", "0.5")
    terms = ["--unset", "min-recall", "--require-blind", "--protect", "canary"]
    return ["plan", "faults", *terms, "--amend", "It's the contract's new wording."]


@refusal("not-a-reviewer")
def revealing(story):
    story.reviewed()
    files = ["--validation", "val.csv", "--test", "test-scores.csv", "--test-set", "q 1"]
    story.does("submit", "faults", "--model", "gbm", *files, *COLUMN)
    return ["reveal", "faults", "--test-set", "q 1", "--truth", "test.csv", *COLUMN]


@refusal("not-a-reviewer")
def sampling(story):
    story.reviewed()
    files = ["--validation", "val.csv", "--test", "test-scores.csv", "--test-set", "q1"]
    story.does("submit", "faults", "--model", "gbm", *files, *COLUMN)
    draw = ["--data", "test-scores.csv", "--labels", "300", "--output", "to label.csv"]
    return ["sample", "faults", "--test-set", "q1", *draw]


@refusal("not-a-reviewer")
def relabelling(story):
    story.reviewed()
    story.records(*BOTH, "--test-set", "q1")
    story.rows["test"].head(9).assign(ok=1)[["id", "ok"]].to_csv("corrected.csv", index=False)
    truth = ["--truth", "corrected.csv", "--label-col", "ok"]
    return ["relabel", "faults", "--test-set", "q1", *truth, "--reason", WHY]


@refusal("not-a-reviewer")
def waiving(story):
    story.reviewed()
    story.records()
    return ["waive", "faults", "single-seed", "--reason", WHY]


@refusal("not-a-reviewer")
def retracting_anothers_run(story):
    story.reviewed()
    return ["retract", story.does(*declared(0.3), person="bob")["id"], "--reason", WHY]


@refusal("not-a-reviewer")
def retracting_anothers_observation(story):
    story.reviewed()
    seen = story.does("observe", story.records(), "--events", 9000, "--alerts", 900, person="bob")
    return ["retract", seen["id"], "--reason", WHY]


@refusal("not-a-reviewer")
def approving(story):
    story.reviewed()
    return ["approve", story.records(), "--reason", WHY]


@refusal("not-a-reviewer")
def the_only_reviewer_approving_their_own_run(story):
    story.does(*PLAN, "--reviewer", "ann")
    story.placeholders["NAME"] = "rita"
    return ["approve", story.records(), "--reason", WHY]


@pytest.mark.parametrize("case", CASES)
def test_the_command_that_a_refusal_prints_succeeds(case, on_file, cli):  # noqa: F811
    code, tell = CASES[case]
    story = Story(on_file, cli)
    words = tell(story)
    error = on_file.ann.types(cli, *words, "--json", expect=3).json["error"]
    assert error["code"] == code
    story.advised.follows(cli, error["message"], **story.placeholders)
    if story.repeat:
        story.does(*words)
    assert on_file.ann.verify().ok


@pytest.mark.parametrize(
    ("tell", "terms"),
    [
        (a_plan_without_a_reason, {"beta": 0.5}),
        (an_amendment_without_a_reason, {"min_precision": 0.4, "min_recall": None}),
    ],
)
def test_advice_to_give_a_reason_keeps_the_users_own_terms(tell, terms, on_file, cli):  # noqa: F811
    refused = on_file.ann.types(cli, *tell(Story(on_file, cli)), "--json", expect=3)
    on_file.ann.follows(cli, refused.json["error"]["message"])
    assert terms.items() <= on_file.ann.plan("faults").to_dict().items()


def test_the_owner_can_run_an_import_that_a_writer_was_refused(on_server, cli):  # noqa: F811
    cli(*PLAN, "--reviewer", "tester")
    cli("plan", "faults", "--min-recall", "0.5", "--amend", WHY)
    cli("export", "team log.jsonl")
    refused = on_server.ann.types(cli, "import", "team log.jsonl", "--json", expect=3)
    (words,) = printed_commands(refused.json["error"]["message"])
    cli(*words, "--db", on_server.owner)
    assert on_server.ann.verify().ok and on_server.ann.plan("faults").version == 2


def codes_in_the_source():
    """Yields each code that is given to `Refused`, or that a subclass of it declares."""
    for path in (ROOT / "src").rglob("*.py"):
        if "Refused" not in (text := path.read_text(encoding="utf-8")):
            continue
        for node in ast.walk(ast.parse(text)):
            given = []
            if isinstance(node, ast.Call) and ast.unparse(node.func) == "Refused":
                given = [*node.args[1:], *(keyword.value for keyword in node.keywords)]
                assert given, f"{path} raises a refusal without a code"
            elif isinstance(node, ast.ClassDef) and "Refused" in map(ast.unparse, node.bases):
                given = [line.value for line in node.body if isinstance(line, ast.Assign)]
            yield from (code.value for code in given if isinstance(code, ast.Constant))


def test_no_refusal_code_is_left_out():
    documented = re.findall(r"^\| `([a-z-]+)` \|", page("docs/reference/refusals.md"), re.M)
    assert {code for code, _ in CASES.values()} == set(codes_in_the_source()) == set(documented)
