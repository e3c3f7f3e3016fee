"""How each result shows itself, as blocks of text for a terminal, a notebook or a page.

A view reads its result and nothing else. The views load only when a result is first shown.
"""
