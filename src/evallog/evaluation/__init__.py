"""Pure functions from rows or counts to a run: threshold rules, leak checks and plans."""
