"""What the log holds: the plan's terms, each kind of entry, and the JSON they are stored as."""
