"""Small helpers that every layer uses: wording, messages, checks of single values and limits."""
