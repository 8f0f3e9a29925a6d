"""Print the rates of contestants that took turns."""

import json
import statistics


def print_turns(turns, unit):
    """The first contestant is ours."""
    ours = statistics.median(next(iter(turns.values())))
    print(f"{'':<26}{unit:>10}  {'Slowest to fastest turn':<25}Ours ÷ this")
    for name, rates in turns.items():
        median, spread = statistics.median(rates), f"{min(rates):,.0f} to {max(rates):,.0f}"
        print(f"{name:<26}{median:>10,.0f}  {spread:<25}{ours / median:.2f}×")


def print_tables(tables, unit, as_json):
    if as_json:
        print(json.dumps(tables, indent=2))
        return
    for title, turns in tables.items():
        print(f"\n{title}")
        print_turns(turns, unit)
