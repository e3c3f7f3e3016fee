"""The `report` command, which writes an experiment's report to an HTML or Markdown file."""

from evallog.basics import values
from evallog.basics.collector import seldom_collecting
from evallog.basics.messages import option
from evallog.comparison.filters import RunFilter
from evallog.report.as_html import page_html
from evallog.report.as_markdown import page_markdown
from evallog.report.contents import build_page
from evallog.report.data import ReportData
from evallog.results import Report
from evallog.store.database import Database
from evallog.store.experiment import Experiment
from evallog.transfer.output import output_path, replacing


@seldom_collecting()
def report(
    database: Database, name: str, output: values.PathLike, test_set: str | None = None
) -> Report:
    """Write a report whose ranking is on the given test set, or by default on the current set."""
    name = values.experiment(name)
    test_set = values.optional(values.name, test_set, option("test_set"))
    path = output_path(output, database, "a report is .html or .md. A browser prints it to PDF.")
    with database.read() as reader:
        data = ReportData(Experiment(reader, name), RunFilter(test_sets=values.several(test_set)))
        page = build_page(data)
    as_markdown = path.suffix.lower() in (".md", ".markdown")
    content = (page_markdown(page) if as_markdown else page_html(page)).encode()
    with replacing(path) as file:
        file.write(content)
    return Report(
        experiment=name,
        file=str(path),
        format="markdown" if as_markdown else "html",
        bytes=len(content),
        verdict=page.verdict,
        sections=[section.name for section in page.sections],
        head=data.head.digest,
    )
