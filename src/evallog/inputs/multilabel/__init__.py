"""Reads tables in which a row has several labels, as one two-class part for each label."""
