"""Stores the log: its chain of entries, the tables derived from them, and kept predictions.

No other package speaks SQL.
"""
