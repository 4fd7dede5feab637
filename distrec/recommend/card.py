"""A trained model, as a notebook shows it."""

from collections.abc import Iterable
from dataclasses import asdict
from html import escape
from typing import Any

from distrec.data.schema import TEST
from distrec.recommend.bundle import Bundle
from distrec.runtime.run_layout import EVALUATED


def model_card(bundle: Bundle, manifest: dict[str, Any]) -> str:
    rows = "every row" if TEST in manifest.get("slices", [TEST]) else "the train slice"
    facts = {
        "Items": f"{bundle.trained_items:,}" + f", and {bundle.new_items:,} with no events" * bool(bundle.new_items),
        "Learned from": rows + (f", up to {manifest['cutoff']}" if manifest.get("cutoff") else ""),
        "Lists for": "known customers, and any query" if bundle.customers else "any query",
        "Settings": ", ".join(f"{key} = {value}" for key, value in asdict(bundle.model.settings).items()),
    }
    notes = [each["sentence"] for each in manifest.get("decisions", {}).values()] + manifest.get("warnings", [])
    epochs = [record for record in manifest.get("history", []) if record["phase"] == EVALUATED]
    columns = [name for name in (epochs[0] if epochs else ()) if name != "phase"]
    curve = _table([columns, *([f"{record[name]:.4g}" for name in columns] for record in epochs)])
    return (
        f"<div><h4>distrec: {escape(bundle.name)}</h4>{_table(facts.items())}"
        + "".join(f"<p>{escape(note)}</p>" for note in notes)
        + f"<details><summary>The learning curve, on validation data</summary>{curve}</details>" * bool(epochs)
        + "</div>"
    )


def _table(rows: Iterable[Iterable[str]]) -> str:
    cells = ("".join(f'<td style="text-align: left">{escape(cell)}</td>' for cell in row) for row in rows)
    return f"<table>{''.join(f'<tr>{row}</tr>' for row in cells)}</table>"
