"""`ui`: the log in a browser, read-only."""
