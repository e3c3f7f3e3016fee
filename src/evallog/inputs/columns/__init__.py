"""Finds the role of each column of a table, and turns its cells into labels, scores or ids."""
