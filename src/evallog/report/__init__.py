"""The report: one experiment as a page, in HTML or Markdown."""
