"""The whole log to and from one file, and other tools' runs into it."""
