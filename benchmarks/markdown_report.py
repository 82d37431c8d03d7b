"""Markdown tables on standard output."""


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(title, *columns):
    print(f"\n{title}\n")
    print_row(*columns)
    print_row(*["---"] * len(columns))


def print_verdict(target, value, is_met):
    print(f"{target}: {value}, {'met' if is_met else 'MISSED'}")
