"""Prints results as Markdown, ready for the manual."""


def print_table(header, rows):
    print(f"| {' | '.join(header)} |\n|{' --- |' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
    print()


def share(value):
    return f"{100 * value:.1f}%"
