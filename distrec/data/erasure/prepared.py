"""A prepared log without some customers. Its items, their counts and its cuts stay, so its models still fit it."""

from collections import Counter
from copy import deepcopy

import numpy as np
import polars as pl
import pyarrow as pa

from distrec.data.erasure.erased import Erased
from distrec.data.erasure.own_rows import own_rows
from distrec.data.prepared import PURCHASES_PREFIX, USERS_PREFIX, Prepared
from distrec.data.purchase_shards import PurchaseShard
from distrec.data.purchases import Purchases
from distrec.data.query_files import write_query_file
from distrec.data.ragged import Mask, Ragged
from distrec.data.schema import ITEMS, QUERY, SEEN, SLICES
from distrec.data.shards import instance_spans
from distrec.data.vocabulary import UNKNOWN
from distrec.runtime.artifacts import Draft

ERASURES = "erased_customers"  # in the manifest: how many so far


def customers_of(log: Prepared) -> pl.Series:
    ids = [pl.read_parquet(file.open().read(), columns=[QUERY])[QUERY] for file in log.user_queries()]
    return pl.concat(ids) if ids else pl.Series(dtype=pl.String)


def erase_from_log(log: Prepared, erased: Erased, draft: Draft) -> Counter[str]:
    """Into a `revising` draft. Returns what went."""
    manifest, files, queries = log.manifest, dict(log.manifest["files"]), list[pl.DataFrame]()
    for name in manifest.names(USERS_PREFIX):
        content = manifest.file(name).open().read()
        if (theirs := erased.among(pl.read_parquet(content, columns=[QUERY])[QUERY])).any():
            queries.append((rows := pl.read_parquet(content)).filter(theirs))
            if theirs.all():
                del files[name]
            else:
                write_query_file(
                    rows.filter(~theirs), draft, USERS_PREFIX, int(name[len(USERS_PREFIX) :].split(".")[0])
                )
    if not queries:
        return Counter()
    found, purchases, record = pl.concat(queries), list[Purchases](), deepcopy(manifest["purchases"])
    for name in manifest.names(PURCHASES_PREFIX):
        shard = PurchaseShard.read(manifest.file(name))
        purchases.append(shard.purchases.take(np.flatnonzero(own := erased.among(shard.users).to_numpy())))
        if own.all():
            del files[name], record["shards"][name]
        elif own.any():
            kept = np.flatnonzero(~own)
            PurchaseShard(shard.users[kept], shard.hashes[kept], shard.purchases.take(kept)).write(draft.file(name))

    ids = found[ITEMS].explode(empty_as_null=False)
    events = Ragged.from_lengths(log.full_vocabulary().encode_exactly(ids), found[ITEMS].list.len().to_numpy())
    masks = own_rows(log, events.keep(events.values != UNKNOWN), Purchases.stack(purchases) if purchases else None)
    slices = deepcopy(manifest["slices"])
    names = [(slices[each], name) for each in SLICES for name in slices[each]["shards"]]
    for (summary, name), slice_shard, mask in zip(names, log.shards(*SLICES), masks, strict=True):
        if mask.any():
            gone = slice_shard.read().take(np.flatnonzero(mask))
            summary["groups"] -= len(gone)
            summary["instances"] -= int(instance_spans(gone.items.lengths, gone.starts, gone.windows)[1].sum())
            summary["shards"][name] -= gone.events
            if mask.all():
                del files[name], summary["shards"][name]
            else:
                _write_without(mask, pa.ipc.open_file(slice_shard.file.open()).get_batch(0), draft, name)
    draft.details.update(files=files, slices=slices, **{ERASURES: manifest.content.get(ERASURES, 0) + len(found)})
    if record:
        draft.details["purchases"] = record if record["shards"] else None
    seen = found[SEEN].list.len().sum() if SEEN in found else 0
    return Counter(histories=len(found), events=len(ids) + int(seen))


def _write_without(mask: Mask, batch: pa.RecordBatch, draft: Draft, name: str) -> None:
    with draft.file(name).create() as sink, pa.ipc.new_file(sink, batch.schema) as writer:
        writer.write_batch(batch.take(np.flatnonzero(~mask)))
