"""The commands that make something to look at."""
