"""The HTML that Jupyter shows: cards and tables, and a trace set's card. All text is escaped."""

import json
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import Any

Rows = Iterable[tuple[str, str]]

# Styles are inline and colours translucent: a notebook has a theme, and may drop a <style>.
_RULE = "1px solid rgba(128,128,128,.35)"
_QUIET = "opacity:.7"
_BADGES = {"leak": "#b34700", "no-leak": "#00714f", "inconclusive": "#7d5a00"}
_STRESSED = ("Cause", "Warning", "Expected")
_LONGEST = 600  # characters of an attribute; `ladderlab info` prints them whole


def _block(body: str, style: str = "") -> str:
    # The classes keep MathJax 2 and 3 from typesetting what lies between two dollar signs.
    return f'<div class="tex2jax_ignore mathjax_ignore" style="{style}">{body}</div>'


def _lines(rows: Rows) -> str:
    return "".join(
        f'<div style="display:flex"><div style="flex:0 0 8.5em;{_QUIET}">{escape(label)}</div>'
        f'<div style="min-width:0{";font-weight:600" if label in _STRESSED else ""}">'
        f"{escape(text)}</div></div>"
        for label, text in rows
    )


def card(title: str, rows: Rows, badge: str = "", kind: str | None = None, more: Rows = ()) -> str:
    """Labelled lines under a title. `kind` is the verdict whose colour the badge takes."""
    head = f"<strong>{escape(title)}</strong>"
    if badge:
        colour = _BADGES.get(kind or "", "#57606a")
        style = f"color:#fff;background-color:{colour};border-radius:4px;padding:.1em .55em"
        head += f' <span style="{style};margin-left:.4em;white-space:nowrap">{escape(badge)}</span>'
    body = f'<div style="margin-bottom:.4em">{head}</div>{_lines(rows)}'
    if folded := _lines(more):
        body += f'<details><summary style="cursor:pointer">More</summary>{folded}</details>'
    frame = f"border:{_RULE};border-radius:6px;padding:.6em .9em;margin:.4em 0;max-width:66em"
    return _block(body, f"{frame};line-height:1.45;overflow-wrap:anywhere")


def table(headings: Sequence[str], rows: Iterable[Sequence[str]], caption: str = "") -> str:
    """The first column is set to the left, and the others to the right."""

    def line(tag: str, cells: Sequence[str]) -> str:
        style = f"padding:.25em .8em;border-bottom:{_RULE};text-align:"
        return "".join(
            f'<{tag} style="{style}{"right" if i else "left"}">{escape(cell)}</{tag}>'
            for i, cell in enumerate(cells)
        )

    body = "".join(f"<tr>{line('td', row)}</tr>" for row in rows)
    return _block(
        f'<table style="border-collapse:collapse;margin:.4em 0"><thead><tr>{line("th", headings)}'
        f'</tr></thead><tbody>{body}</tbody></table><div style="{_QUIET}">{escape(caption)}</div>'
    )


def trace_set_card(described: Mapping[str, Any]) -> str:
    """The card for what `traceset.describe` says of a file."""
    facts = dict(described)
    file, kind, count, samples, dtype, columns, simulated = (
        facts.pop(key)
        for key in ("file", "format", "traces", "samples", "dtype", "columns", "simulated")
    )
    rows = [("Traces", f"{count:,} of {samples:,} samples ({dtype}, {kind})")]
    if "fixed_traces" in facts and "random_traces" in facts:
        fixed, random = facts.pop("fixed_traces"), facts.pop("random_traces")
        rows.append(("Classes", f"{_text(fixed)} fixed, {_text(random)} random"))
    rows.append(("Columns", _text(columns) or "none"))
    for key in ("scheme", "regions", "sample_rate", "model"):
        if facts.get(key) is not None:
            rows.append((key.replace("_", " ").capitalize(), _text(facts.pop(key))))
    origin = {True: "simulated", False: "measured", None: "origin not stated"}[simulated]
    return card(file, rows, origin, more=[(key, _text(value)) for key, value in facts.items()])


def _text(value: Any) -> str:
    if isinstance(value, list) and all(isinstance(each, str) for each in value):
        value = ", ".join(value)
    if type(value) in (int, float):
        return f"{value:,}".removesuffix(".0")
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _LONGEST else text[:_LONGEST] + "…"
