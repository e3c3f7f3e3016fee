"""The facts that the log stores, and the JSON keys that they are stored under."""
