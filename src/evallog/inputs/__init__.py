"""Reads files and tables of predictions into `Predictions`, or says why that is impossible."""
