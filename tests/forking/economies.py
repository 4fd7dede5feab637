"""What the tests' own process and every fork leave undone, since no test could tell."""

import gc
import os
from importlib.util import find_spec
from pathlib import Path

from filelock import FileLock
from numba.core import caching, compiler_lock, dispatcher

PACKAGE = Path(find_spec("distrec").origin).resolve().parent


class SharedCache(caching.InTreeCacheLocator):
    """A copy of distrec that Ray has shipped uses this checkout's cache. Numba checks that the sources are the same."""

    def get_cache_path(self):
        _, is_shipped, inside = super().get_cache_path().partition("/working_dir_files/")
        return str(PACKAGE / inside.partition("/distrec/")[2]) if is_shipped else super().get_cache_path()


def economise():
    gc.set_threshold(50_000)
    os.fsync = lambda descriptor: None  # only a loss of power would show it
    _compile_each_kernel_once()


def _compile_each_kernel_once():
    compile_or_load = dispatcher.Dispatcher.compile

    def in_turn(self, signature):
        if not (folder := self.stats.cache_path):
            return compile_or_load(self, signature)
        with compiler_lock.global_compiler_lock, FileLock(Path(folder, f"{self.__name__}.lock")):
            return compile_or_load(self, signature)

    dispatcher.Dispatcher.compile = in_turn
    caching.CacheImpl._locator_classes.insert(1, SharedCache)  # after NUMBA_CACHE_DIR's
