"""The sections of the report. Each module turns the report's data into the parts of a page."""
