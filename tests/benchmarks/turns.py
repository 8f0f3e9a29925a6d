"""Tables of the rates of contestants that took turns."""

import json
import os
import statistics
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from tabulate import tabulate


def is_peer(name):
    return not name.startswith(("Shardline", "Limit"))


def worker_counts(threads):
    """What a peer is tried with. The most come first, so that its shards are cut for them."""
    return sorted({max(1, threads // 2), threads, 2 * threads}, reverse=True)


def take_turns(contestants, count, rounds, check):
    """`count` over the seconds, for each turn. What the first round writes is checked."""
    turns = {name: [] for name in contestants}
    for turn in range(rounds):
        for name, write in contestants.items():
            with TemporaryDirectory(prefix="shardline-bench-") as folder:
                if hasattr(os, "sync"):  # So that no turn pays for the one before.
                    os.sync()
                out, start = Path(folder, "out"), time.perf_counter()
                write(out)
                turns[name].append(count / (time.perf_counter() - start))
                if turn == 0:
                    check(name, out)
    return turns


def markdown_table(heads, rows, left):
    """Its cells are text. The columns named in `left` are aligned left, and the others right."""
    aligned = ["left" if head in left else "right" for head in heads]
    return tabulate(rows, heads, "pipe", disable_numparse=True, colalign=aligned)


def rates_table(turns, unit, details=None, problems=None):
    """In Markdown. The first contestant is ours. `details` has further columns, by contestant."""
    details = details or {}
    heads = ["Contestant", unit, "Slowest to fastest turn", *details, "Ours ÷ this"]
    ours, rows = next(iter(turns.values())), []
    for name, rates in turns.items():
        if rates:
            median = statistics.median(rates)
            cells = [f"{median:,.0f}", f"{min(rates):,.0f} to {max(rates):,.0f}"]
            cells += [column[name] for column in details.values()]
            cells.append(f"{statistics.median(ours) / median:.2f}×" if ours else "")
        else:
            cells = [problems[name], *[""] * (len(heads) - 2)]
        rows.append([name, *cells])
    return markdown_table(heads, rows, left=["Contestant"])


def print_tables(tables, unit, as_json):
    if as_json:
        print(json.dumps(tables, indent=2))
        return
    for title, turns in tables.items():
        print(f"\n{title}\n\n{rates_table(turns, unit)}")
