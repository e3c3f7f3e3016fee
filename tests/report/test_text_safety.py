"""Users' text stays text: in HTML, chart labels, Markdown, the terminal and CSV."""

import csv
import html
import io
import random
import re
from pathlib import Path

import pytest
import report_cases as cases
from helpers import COUNTS
from markdown_it import MarkdownIt
from report_cases import HOSTILE, Page
from rich.cells import cell_len

import evallog
from evallog.basics.blocks import Facts, Grid, Heading, Text
from evallog.basics.render import csv_text, markdown
from evallog.basics.wording import visible
from evallog.cli.terminal import terminal_text
from evallog.report.drawing import axis_labels, inert

SHOWN = visible(HOSTILE)
CONTROL = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e]")
MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    """A log with markup in every name, reason, note and group."""
    file = tmp_path_factory.mktemp("hostile") / "log.db"
    with evallog.connect(file) as log:
        cases.hostile(log)
        # A run that is left out, so that its experiment's name appears in a command.
        log.record(HOSTILE, model="```", split="validation", params={HOSTILE: HOSTILE}, **COUNTS)
        yield log, file


def strings(value):
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from strings(each)
    elif isinstance(value, str):
        yield value


def test_the_page_gains_no_element_and_its_charts_no_markup(hostile):
    hostile[0].report(HOSTILE, "report.html")
    page = Page("report.html")
    for name in ("header", "plan", "ranking", "groups", "observations", "history"):
        assert SHOWN in page.sections[name], name
    assert not CONTROL.search("".join(page.sections.values()))
    assert not [tag for tag in page.tags if {"src", "onerror"} & set(tag)]
    assert all(tag["href"].startswith("#") for tag in page.tags if tag["tag"] == "a")
    assert sum(tag == {"tag": "script"} for tag in page.tags) == 2
    labels = list(strings(page.charts))
    assert any(SHOWN[:20] in html.unescape(each) for each in labels)
    for each in labels:
        assert not re.search("[<>]", re.sub("<br>|<extra></extra>", "", each)), each


def test_plotly_is_left_nothing_to_interpret():
    text = "<b>a</b> &lt; %{x} $x^2$"
    assert not re.search(r"[<>%$]|&(?!#\d+;)", inert(text))
    assert html.unescape(inert(text)) == text


@pytest.mark.parametrize(
    "name", ["가" * 200, "x" * 200, "a-long-name " * 30 + "depth=3", " ", "a\nb"]
)
@pytest.mark.parametrize("most_lines", [1, 2])
def test_an_axis_label_is_short_and_keeps_both_ends(name, most_lines):
    lines = axis_labels([name], most_lines)[0].split("<br>")
    assert len(lines) <= most_lines and max(map(cell_len, lines)) <= 21
    assert (lines[0][:1], lines[-1][-1:]) == (name.strip()[:1], name.strip()[-1:])


def test_the_markdown_report_gains_no_markup(hostile):
    hostile[0].report(HOSTILE, "report.md")
    text = Path("report.md").read_text(encoding="utf-8")
    tokens = MARKDOWN.parse(text)
    inline = {child.type for each in tokens for child in each.children or ()}
    assert inline == {"text", "strong_open", "strong_close"}
    assert "html_block" not in {each.type for each in tokens} and not CONTROL.search(text)
    assert sum(each.type == "fence" for each in tokens) == 3
    assert f'<td style="text-align:left">{SHOWN}</td>' in html.unescape(MARKDOWN.render(text))


def test_any_text_comes_back_out_of_markdown_as_it_went_in():
    pieces = [*"\\`*_~$[]()<>&#!|+-=:.@ 1a가", "[0.1, 0.2]", "1. ", "&lt;", "---", "http://", "\n"]
    rng = random.Random(0)
    for _ in range(1500):
        text = "".join(rng.choices(pieces, k=rng.randint(1, 7))).strip() or "a"
        blocks = [Heading(text), Text(text), Text(text, "strong"), Facts([("name", text)])]
        source = markdown([*blocks, Grid(["a", "b"], [[text, "b"]])])
        plain = [
            "".join(
                "\n" if c.content == "<br>" and c.type != "text" else c.content for c in t.children
            )
            for t in MARKDOWN.parse(source)
            if t.type == "inline"
        ]
        assert plain == [text, text, text, f"name: {text}", "a", "b", text, "b"], source


def test_markdown_makes_no_mention_or_link():
    assert not re.search(
        r"@\w|(?<!&)#\d|://|www\.", markdown([Text("@team #12 https://a.b www.a.b")])
    )


def test_a_notebook_cell_gains_no_element(hostile):
    log, _ = hostile
    results = [
        log.show(f"{HOSTILE}@champion"),
        log.compare(HOSTILE),
        log.audit(),
        log.plan(HOSTILE),
    ]
    for result in [*results, log.runs()]:
        Path("cell.html").write_text(result._repr_html_(), encoding="utf-8")
        cell = Page("cell.html")
        assert SHOWN[:20] in cell.sections["header"]
        assert not {"script", "img", "a"} & {each["tag"] for each in cell.tags}


@pytest.mark.parametrize("form", [[], ["--md"], ["--csv"], ["--json"]])
def test_no_command_prints_a_control_code(hostile, cli, form):
    for words in (
        *([name, HOSTILE] for name in ("plan", "list", "compare", "history", "audit", "aliases")),
        ["show", f"{HOSTILE}@champion"],
        ["sql", "SELECT model FROM runs"],
        ["report", HOSTILE, "-o", "\x1b[2J.md"],
    ):
        printed = cli(*words, *form, "--db", hostile[1])
        assert printed.out and not CONTROL.search(printed.out + printed.err), words


def test_the_terminal_reads_no_markup_and_errors_spell_out_control_codes(log, cli):
    log.record("faults", model="[bold]x[/] :smile:", **COUNTS)
    assert "[bold]x[/] :smile: is the only candidate" in cli("compare", "faults").prose
    assert "\x1b" not in cli("report", "faults", "-o", "\x1b[2J/a.md", expect=2).err


def test_korean_columns_line_up_in_a_terminal():
    grid = Grid(["model", "F2"], [["그래디언트 부스팅 " * 8, "0.512"], ["gbm", "0.700"]])
    lines = terminal_text([grid]).splitlines()
    assert {cell_len(each) for each in lines if each[-1].isdigit()} == {80}


@pytest.mark.parametrize("text", ["=1+1", "+A1", "-A1", "@SUM(A1)", " =1", "\n=1", "＝1"])
def test_a_spreadsheet_is_given_no_formula(text):
    rows = list(csv.reader(io.StringIO(csv_text([{text: text}]))))
    assert rows == [[f"'{text}"], [f"'{text}"]]


def test_csv_keeps_numbers_and_guards_names(hostile, cli):
    assert csv_text([{"a": -0.5, "b": "-3", "c": "\t=1"}]) == "a,b,c\n-0.5,-3,\\t=1\n"
    rows = csv.DictReader(io.StringIO(cli("list", "--csv", "--db", hostile[1]).out))
    assert {row["model"] for row in rows} == {SHOWN, "'=1+1", "```"}
