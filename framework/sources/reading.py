"""One pass over a source: its records in their splits, and then what that reading leaves unexplained."""

import array
import dataclasses
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from framework.sources.accounting import Account, account_for
from framework.sources.base import Record, Source
from framework.sources.splitting import with_splits


class Reading:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.missing: list[str] = []  # records whose files are not there
        self._used = array.array("q")  # hashes of paths, since a million paths would take a hundred megabytes

    def records(self, skim: bool = False) -> Iterator[Record]:
        """With `skim`, the records are for counting, and may not be loadable."""
        source, last = self.source, tuple[str, ...]()
        for record in with_splits(source, iter(source.skim() if skim else source.records())):
            if source.keeps_ledger and record.files != last:
                last = record.files
                self._used.extend(hash(os.path.normpath(file)) for file in last)
                self.missing += [] if all(map(os.path.exists, last)) else [record.name]
            yield record

    def account(self) -> Account:
        """For when the records have been read. A file as the root is the user's own choice among its neighbours."""
        source, ledger = self.source, self.source.ledger
        remarks = tuple(ledger.remarks())
        if not (source.keeps_ledger and (root := source.accountable_folder())):
            return Account(len(set(self._used)) + len(ledger.used), remarks=remarks)
        used = np.unique(np.frombuffer(self._used, np.int64))

        def is_used(path: Path) -> bool:
            key = hash(str(path))
            return str(path) in ledger.used or (used.size > 0 and used.take(used.searchsorted(key), mode="clip") == key)

        account = account_for(root, ledger, is_used, self.missing)
        return dataclasses.replace(account, remarks=(*remarks, *account.remarks))
