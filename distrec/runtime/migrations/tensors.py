"""The tensors of earlier models' rankers and feature stores, by today's names."""

import numpy as np
import torch
from scipy.sparse import csr_array

from distrec.runtime.migrations import Record

Tensors = dict[str, torch.Tensor]
_SPARSE_PARTS = "values", "columns", "offsets", "shape"


def model_components(model: Record, files: dict[str, Tensors]) -> tuple[Record, dict[str, Tensors]]:
    """A migrated model's rankers and its files' tensors, as today's version has them."""
    if model["format_version"] > 2:
        return model["rankers"], files
    second, customers = (files.get(f"{name}.safetensors", {}) for name in ("second-stage", "customers"))
    specs, weights, store = {}, Tensors(), Tensors()
    for name, spec in model["rankers"].items():
        prefix, source = (
            {"cart": "cart.", "new items": "new."}.get(name, ""),
            customers if name == "customer" else second,
        )
        specs[name] = spec | {"knows_repeats": bool(source.get(f"{prefix}knows_repeats", True))}
        weights |= _renamed(_as_ranker(_renamed(source, {f"{prefix}network.": ""}, only=True)), {"": f"{name}."})
    if second:
        empty = {"ends": torch.zeros(0, dtype=torch.int64)} | _as_tensors("sales", csr_array((0, len(second["norms"]))))
        store |= _renamed(
            _renamed(empty | second, {"regression.": "ease.", "holders.": "inverted_index."}), {"": "baskets."}
        )
    if customers:
        names = {"regression.": "ease.", "rarity": "idf", "rows": "taste.rows", "vectors": "taste.vectors"}
        tables = _within(model["items"], _renamed(customers, names | {"sales.staple": "sales.repurchase"}))
        shares = tables["sales.bestsellers"].exp() @ torch.tensor([0, 1 / 3, 2 / 3, 1, 0])
        pool = shares.argsort(descending=True, stable=True)[:4000]
        tables |= {
            "turnover": torch.zeros(()),
            "taste.pool": pool,
            "taste.log_shares": (shares[pool] / shares[pool].sum()).log(),
        }
        store |= _renamed(tables, {"": "customers."})
    return specs, files | {"features.safetensors": store, "rankers.safetensors": weights}


def personal_tables(model: Record) -> dict[str, tuple[str, str, str]]:
    """By file, as stored: the names of any single baskets and of their index, and the prefix of any neighbourhood."""
    tables = {
        "features.safetensors": ("baskets.baskets", "baskets.inverted_index", "customers."),
        "second-stage.safetensors": ("baskets", "holders", ""),
        "customers.safetensors": ("", "", ""),
    } | ({"weights.safetensors": ("", "", "")} if model["model"] == "tifu-knn" else {})
    return {file: names for file, names in tables.items() if file in model["files"]}


def _as_ranker(network: Tensors) -> Tensors:
    """Both networks were `prior + mlp(z) + w·z`, in which the second stage's had no w and no last bias."""
    layers = ("hidden", "output") if "hidden.weight" in network else ("first", "second", "output")
    weights = {"direct": network.get("direct.weight", 0 * network["means"]).flatten()}
    for number, layer in enumerate(layers):
        weights[f"matrices.{number}"] = network[f"{layer}.weight"]
        weights[f"biases.{number}"] = network.get(f"{layer}.bias", torch.zeros(1))
    return weights | {name: network[name] for name in ("means", "scales")}


def _within(items: int, tables: Tensors) -> Tensors:
    """An evaluated model's statistics also held later items, which its vocabulary lacks."""
    if len(tables["idf"]) == items:
        return tables
    kept = {
        name: each[:items] for name, each in tables.items() if name.startswith(("sales.", "idf", "taste.rows", "categ"))
    }
    for name, part in {"holders": np.s_[:items], "habits": np.s_[:, :items], "ease": np.s_[:items, :items]}.items():
        *arrays, shape = (tables[f"{name}.{each}"].numpy() for each in _SPARSE_PARTS)
        kept |= _as_tensors(name, csr_array(tuple(arrays), shape=tuple(shape))[part])
    return tables | kept


def _as_tensors(name: str, matrix: csr_array) -> Tensors:
    arrays = matrix.data.astype(np.float32), matrix.indices, matrix.indptr, matrix.shape
    return {f"{name}.{part}": torch.as_tensor(each) for part, each in zip(_SPARSE_PARTS, arrays, strict=True)}


def _renamed(tensors: Tensors, prefixes: dict[str, str], only: bool = False) -> Tensors:
    """With `only`, those that have none of the prefixes are left out."""
    found = {name: next((old for old in prefixes if name.startswith(old)), None) for name in tensors}
    return {
        name if old is None else prefixes[old] + name.removeprefix(old): tensors[name]
        for name, old in found.items()
        if old is not None or not only
    }
