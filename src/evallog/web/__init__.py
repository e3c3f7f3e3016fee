"""The pages of `evallog ui`, which show the log in a browser and never write to it."""
