"""One pass over a source: its records in their splits, and then what that reading leaves unexplained."""

import array
import dataclasses
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from framework.core.console import count
from framework.sources.auto.accounting import Account, account_for
from framework.sources.base import Record, Source
from framework.sources.drafts import MARK, with_marks
from framework.sources.layout.file_kinds import is_image
from framework.sources.layout.splitting import with_splits
from framework.sources.ledger import Remark

_MANY_CONFLICTS = 0.2  # of the images; fewer are slips, which the check for duplicates names one by one


class Reading:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.missing: list[str] = []  # records whose files are not there
        self._drafts = 0  # records that are model-labelled
        # Hashes, since a million paths would take a hundred megabytes.
        self._used, self._labelled = array.array("q"), array.array("q")

    def records(self, skim: bool = False) -> Iterator[Record]:
        """With `skim`, the records are for counting, and may not be loadable."""
        source, last = self.source, tuple[str, ...]()
        records = with_marks(source.skim() if skim else source.records(), source.ledger)
        for record in with_splits(source, records):
            self._drafts += record.model_labelled
            if source.keeps_ledger and record.files != last:
                last = record.files
                self._used.extend(hash(os.path.normpath(file)) for file in last)
                if not all(map(os.path.exists, last)):
                    self.missing.append(record.name)
            if source.keeps_ledger and last and is_image(last[0]):
                self._labelled.extend([hash(last[0]), hash(record.labels_as_text())])
            yield record

    def account(self, is_complete: bool = True) -> Account:
        """For when the records have been read. A file as the root is the user's own choice among its neighbours."""
        source, ledger = self.source, self.source.ledger
        remarks = (*ledger.remarks(), *self._conflicts())
        if self._drafts:
            message = f"the labels of {count(self._drafts, 'record')} are {MARK}, and nobody has checked them"
            remarks = (Remark("model_labelled", message), *remarks)
        used = np.unique(np.frombuffer(self._used, np.int64))
        root = source.accountable_folder() if source.keeps_ledger and is_complete else None
        if root is None:
            return Account(len(used) + len(ledger.used), remarks=remarks, doubts=tuple(ledger.doubts))

        def is_used(path: Path) -> bool:
            key = hash(str(path))
            return str(path) in ledger.used or (used.size > 0 and used.take(used.searchsorted(key), mode="clip") == key)

        account = account_for(root, ledger, is_used, self.missing)
        return dataclasses.replace(
            account, remarks=(*remarks, *account.remarks), doubts=(*account.doubts, *ledger.doubts)
        )

    def _conflicts(self) -> Iterator[Remark]:
        versions = np.unique(np.frombuffer(self._labelled, np.int64).reshape(-1, 2), axis=0)
        uses = np.unique(versions[:, 0], return_counts=True)[1]
        if (conflicts := int((uses > 1).sum())) > max(_MANY_CONFLICTS * len(uses), 1):
            yield Remark(
                "labels_conflict",
                f"{conflicts:,} of {len(uses):,} images are read more than once, with other labels each time. If there "
                "are several versions of the labels, choose files as in 'data.splits={train:FILE,val:FILE}'; "
                "if an image has a row for each of its classes, use +recipe=multilabel",
            )
