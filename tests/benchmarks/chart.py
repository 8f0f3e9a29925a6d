"""The results as bars, in SVG."""

from html import escape

from .turns import is_peer

_PANEL, _LABELS, _LONGEST, _ROW, _HEADING = 440, 100, 250, 21, 46


def chart(results):
    """A panel for each workload, two abreast: the native loader and the peers, fastest first."""
    panels = {title: _bars(rows) for title, rows in results.items()}
    panel_height = _HEADING + _ROW * max(map(len, panels.values()), default=0)
    width, height = 2 * _PANEL, panel_height * -(-len(panels) // 2) + 14
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        'font-family="Helvetica, Arial, sans-serif" font-size="13" fill="#222">',
        f'<rect width="{width}" height="{height}" fill="#fff"/>',
    ]
    for number, (title, bars) in enumerate(panels.items()):
        parts += [
            f'<g transform="translate({number % 2 * _PANEL} {number // 2 * panel_height})">',
            f'<text x="16" y="32"><tspan font-weight="bold">{escape(title)}</tspan>, '
            "samples/s</text>",
        ]
        for row, (rate, name) in enumerate(bars):
            y, length = _HEADING + row * _ROW, _LONGEST * rate / bars[0][0]
            colour = "#1f6fd0" if name == "Shardline" else "#b4bcc6"
            parts += [
                f'<text x="{_LABELS - 8}" y="{y + 12}" text-anchor="end">{escape(name)}</text>',
                f'<rect x="{_LABELS}" y="{y}" width="{length:.1f}" height="15" fill="{colour}"/>',
                f'<text x="{_LABELS + length + 6:.1f}" y="{y + 12}">{rate:,.0f}</text>',
            ]
        parts.append("</g>")
    return "\n".join([*parts, "</svg>\n"])


def _bars(rows):
    shown = [row for row in rows if row["loader"] == "Shardline" or is_peer(row["loader"])]
    bars = [(row["samples_per_second"], row["loader"]) for row in shown if not row["problem"]]
    return sorted(bars, reverse=True)
