"""The audit, which checks runs and experiments for signs that their results cannot be trusted.

Each audit rule is a small function, and the table `rules.RULES` lists them all.
"""
