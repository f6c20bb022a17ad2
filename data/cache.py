"""Results that are slow to compute and can be computed again, kept between runs."""

import contextlib
import os
import sqlite3
from collections.abc import Iterable, Mapping
from pathlib import Path

import platformdirs

from shiftzoo.core.errors import warn


class Cache:
    """Bytes by key, on a `shelf`. Runs can share it, and one that cannot use it just computes everything."""

    def __init__(self, shelf: str) -> None:
        self.shelf = shelf
        self.path = Path(os.environ.get("SHIFTZOO_CACHE") or platformdirs.user_cache_dir("shiftzoo"), "cache.sqlite")

    def get(self, keys: Iterable[str]) -> dict[str, bytes]:
        query = "SELECT key, value FROM items WHERE shelf = ? AND key = ?"
        try:
            with self._connection() as database:
                return dict(row for key in keys for row in database.execute(query, (self.shelf, key)))
        except (OSError, sqlite3.Error) as error:
            self._complain(error)
            return {}

    def put(self, items: Mapping[str, bytes]) -> None:
        try:
            with self._connection() as database, database:
                rows = ((self.shelf, key, value) for key, value in items.items())
                database.executemany("INSERT OR IGNORE INTO items VALUES (?, ?, ?)", rows)
        except (OSError, sqlite3.Error) as error:
            self._complain(error)

    def _connection(self) -> "contextlib.closing[sqlite3.Connection]":
        self.path.parent.mkdir(parents=True, exist_ok=True)
        database = sqlite3.connect(self.path, timeout=60)
        database.execute("CREATE TABLE IF NOT EXISTS items (shelf, key, value, PRIMARY KEY (shelf, key))")
        return contextlib.closing(database)

    def _complain(self, error: Exception) -> None:
        warn(f"The cache {self.path} cannot be used ({error}). Delete it, or point SHIFTZOO_CACHE at another folder.")
