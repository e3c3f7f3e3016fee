"""Opens files, folders and tables in memory, and reads each of them into a `Table`."""
