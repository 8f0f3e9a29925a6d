"""Tables of the rates of contestants that took turns."""

import json
import statistics


def rates_table(turns, unit, details=None, problems=None):
    """In Markdown. The first contestant is ours. `details` has further columns, by contestant."""
    details = details or {}
    heads = ["Contestant", unit, "Slowest to fastest turn", *details, "Ours ÷ this"]
    lines = [f"| {' | '.join(heads)} |", "|---|" + "--:|" * (len(heads) - 1)]
    ours = next(iter(turns.values()))
    for name, rates in turns.items():
        if rates:
            median = statistics.median(rates)
            cells = [f"{median:,.0f}", f"{min(rates):,.0f} to {max(rates):,.0f}"]
            cells += [column[name] for column in details.values()]
            cells.append(f"{statistics.median(ours) / median:.2f}×" if ours else "")
        else:
            cells = [problems[name], *[""] * (len(heads) - 2)]
        lines.append(f"| {' | '.join([name, *cells])} |")
    return "\n".join(lines)


def print_tables(tables, unit, as_json):
    if as_json:
        print(json.dumps(tables, indent=2))
        return
    for title, turns in tables.items():
        print(f"\n{title}\n\n{rates_table(turns, unit)}")
