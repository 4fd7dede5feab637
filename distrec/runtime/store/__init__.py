"""A store: published copies of runs, and one pointer that says which of them is live.

Its rules, which tests/workflows/publishing/test_store_rules.py checks under kills, full disks and damage:

1. The pointer names a version as live only after that is synced and verified. It changes in one step, so a reader
   gets the old model and lists, or the new ones. Only `forget` writes in a version again.
2. Nothing is removed unless a sound pointer proves it unneeded. Either the pointer names `keep` versions that are all
   newer, or it does not name a copy whose publishing never ended, and which is incomplete or repeats the live one.
   While the pointer is lost or damaged, the only change allowed is to restore it.
3. However a command that changes a store ends, it says which version is live. It succeeds if it made its own live.
"""

from distrec.runtime.store.store import Store, live_run, saying_what_is_live
from distrec.runtime.store.version import Snapshot, Version

__all__ = ["Snapshot", "Store", "Version", "live_run", "saying_what_is_live"]
