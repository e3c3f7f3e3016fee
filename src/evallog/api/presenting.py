"""`report`: an experiment as a page."""

from evallog.api.base import Base, PathLike, experiment_name
from evallog.api.results import Result

_MARKDOWN_ENDINGS = (".md", ".markdown")


class Presenting(Base):
    def report(self, experiment: str, output: PathLike) -> Result:
        """Write an experiment's report: one HTML file, or Markdown if the name ends in .md."""
        from evallog.report.page.dossier import Dossier
        from evallog.report.page.outline import outline
        from evallog.transfer.archive import replacing

        experiment = experiment_name(experiment)
        path = self._output_path(output, "a report is .html or .md. A browser prints it to PDF.")
        with self._database.read() as reader:
            dossier = Dossier(reader, experiment)
            page = outline(dossier)
        if path.suffix.lower() in _MARKDOWN_ENDINGS:
            from evallog.report.page.as_markdown import page_markdown

            form, content = "markdown", page_markdown(page).encode()
        else:
            from evallog.report.page.as_html import page_html

            form, content = "html", page_html(page).encode()
        with replacing(path) as file:
            file.write(content)
        data = {
            "experiment": experiment,
            "file": str(path),
            "format": form,
            "bytes": len(content),
            "verdict": page.verdict,
            "sections": [section.name for section in page.sections],
            "head": dossier.head.digest,
        }
        return Result(data, f"Wrote the report on {experiment} to {path}")
