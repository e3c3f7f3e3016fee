"""Moves data in and out: exports of the whole log, and past runs from spreadsheets or MLflow."""
