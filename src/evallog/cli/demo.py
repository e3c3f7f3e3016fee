"""Plays the demo: a tour of evallog on simulated data, which runs every command that it shows."""

import io
import shlex
from collections.abc import Callable
from contextlib import nullcontext, redirect_stdout
from itertools import count
from pathlib import Path

from evallog.basics.blocks import Heading, Text
from evallog.cli.demo_data import MODELS, SEEDS, simulated_week, write_split
from evallog.cli.terminal import command_text, terminal_text
from evallog.errors import Error, InputError, Refused
from evallog.log import connect

EXPERIMENT, TRIAL = "simulated-disk-faults", "simulated-blind-trial"
_REASON = "A missed failure loses data; a false alarm costs ten minutes of review."


def empty_folder(wanted: Path) -> Path:
    """Return the wanted folder if it is empty, or else make a new one inside it for the demo."""
    try:
        wanted.mkdir(parents=True, exist_ok=True)
        if not any(wanted.iterdir()):
            return wanted
        numbered = (wanted / f"run-{number}" for number in count(2))
        folder = next(path for path in numbered if not path.exists())
        folder.mkdir()
    except OSError as error:
        raise InputError(
            f"Cannot use {wanted} as the demo's folder: {error.strerror}. Name another with --dir."
        ) from None
    return folder


class Tour:
    """The chapters of the demo, with the files that they write and the commands that they ran."""

    def __init__(self, folder: Path, run: Callable[[list[str]], int], *, narrate: bool) -> None:
        self.database, self.report = folder / "demo.db", folder / "report.html"
        self.validation, self.test = folder / "validation.csv", folder / "test.csv"
        self.scores, self.labels = folder / "next-scores.csv", folder / "next-labels.csv"
        self.commands: list[dict[str, str | int]] = []
        self._run_command, self._narrate = run, narrate
        self._chapters = count(1)

    def _chapter(self, title: str, text: str) -> None:
        number = next(self._chapters)
        if self._narrate:
            gap = "\n" if number > 1 else ""
            print(gap + terminal_text([Heading(f"{number}. {title}"), Text(text)]), end="")

    def _run(self, line: str, *more: object, expect: int = 0, quiet: bool = False) -> None:
        words = [*shlex.split(line), *map(str, more), "--db", str(self.database)]
        if self._narrate and not quiet:
            print("\n" + command_text(["evallog", *words]), flush=True)
        hidden = quiet or not self._narrate
        with redirect_stdout(io.StringIO()) if hidden else nullcontext():
            status = self._run_command(words)
        self.commands.append({"command": shlex.join(["evallog", *words]), "exit": status})
        if status != expect:
            stopped = Error(f"The demo stopped: `evallog {words[0]}` exited with {status}.")
            stopped.exit_code = status or Error.exit_code
            raise stopped

    def play(self) -> None:
        write_split(self.validation, 100_000)
        write_split(self.test, 200_000)
        write_split(self.scores, 300_000, labels=self.labels)
        self._plan()
        self._record()
        self._chapter(
            "Try to tune on test",
            "A threshold that was picked on the test set is refused. The log keeps the attempt.",
        )
        self._run(
            f"record {EXPERIMENT} --model forest --score-col forest_0 --threshold 0.31 "
            "--threshold-source test --test",
            self.test,
            expect=Refused.exit_code,
        )
        self._review()
        self._deploy()
        self._blind()
        self._chapter("Write the report", "One file, which opens in any browser, offline.")
        self._run(f"report {EXPERIMENT} -o", self.report)

    def _plan(self) -> None:
        self._chapter(
            "Say which mistake costs more",
            "Which disks are about to fail? The disks, the three models' scores and the week in "
            "production are all simulated. The plan comes before any look at test.",
        )
        self._run(
            f"plan {EXPERIMENT} --beta 2 --min-recall 0.7 --recall-confidence 0.9 "
            "--max-alerts-per-day 900 --events-per-day 20000 --deploy-prevalence 0.025 "
            "--cost-fn 400 --cost-fp 20 --rationale",
            _REASON,
        )

    def _record(self) -> None:
        self._chapter(
            "Record three models, five seeds each",
            "evallog chooses each threshold on validation, by the plan, and only then applies it "
            "to test. The last of the fifteen commands is shown.",
        )
        runs = [(model, seed) for model in MODELS for seed in SEEDS]
        for model, seed in runs:
            self._run(
                f"record {EXPERIMENT} --model {model} --seed {seed} --score-col {model}_{seed} "
                "--group-col drive",
                *("--validation", self.validation, "--test", self.test),
                quiet=(model, seed) != runs[-1],
            )

    def _review(self) -> None:
        self._chapter(
            "Compare",
            "Read the columns F0.5, F1 and F2: the ranking flips with β. That is why β is written "
            "down first.",
        )
        self._run(f"compare {EXPERIMENT} --full")
        self._chapter("Audit", "The forest's average hides a kind of drive on which it collapses.")
        self._run(f"audit {EXPERIMENT}")

    def _deploy(self) -> None:
        with connect(self.database) as log:
            leader = log.compare(EXPERIMENT).leader
            # The first seed: to pick the best one on test would be tuning on test.
            first_seed = log.run_rows(EXPERIMENT, model=leader, where="seed=0")[0]
        self._chapter(
            "Promote the leader, and watch it",
            "A week later failures are rarer and precision is lower. evallog shows how much of the "
            "fall the class ratio alone explains.",
        )
        self._run(
            f"promote {first_seed['id']} --reason", "Best F2, and it holds up on every drive."
        )
        week = simulated_week(first_seed["metrics"])
        counts = " ".join(f"--{name} {number}" for name, number in week.items())
        self._run(f"observe {EXPERIMENT}@champion {counts} --note", "A simulated week.")

    def _blind(self) -> None:
        self._chapter(
            "Evaluate blind",
            "Which of next month's disks fail is known only weeks later. So two models commit to "
            "their alerts now, under a plan with --require-blind, and the labels then score both "
            "at once.",
        )
        self._run(
            f"plan {TRIAL} --beta 2 --require-blind --max-test-looks 2 --rationale",
            _REASON,
            quiet=True,
        )
        for model in ("gbm", "forest"):
            self._run(
                f"submit {TRIAL} --test-set next-month --model {model} --score-col {model}_0",
                *("--validation", self.validation, "--test", self.scores),
                quiet=model == "gbm",
            )
        self._run(f"reveal {TRIAL} --test-set next-month --truth", self.labels)
