"""Carries reviews from decisions.sqlite into the crops manifest, while the reviewer works on."""

import threading
from contextlib import suppress
from typing import Self

from ispw_tools.curate.applying import apply_decisions
from ispw_tools.curate.rulings import pending_changes
from ispw_tools.dataset.folder import DatasetFolder, open_dataset, writing
from ispw_tools.errors import DatasetError, IspwError
from ispw_tools.web.crop_index import CropIndex
from ispw_tools.web.shared import Fresh

_GATHER_S = 1.0
_RETRY_S = 3.0


class Applier:
    """Applies reviews on entry (a killed server may have left some), after each `notify`, and on exit.

    The dataset's lock is held only meanwhile, so other commands can run beside the page.
    """

    def __init__(self, dataset: DatasetFolder, progress: bool = False) -> None:
        self.index = Fresh(dataset, ("crops", "captures"), CropIndex)
        """It judges by the reviews themselves, so applying them never has it loaded again."""
        self.problem: str | None = None
        """Why the manifest lacks some review, in words."""
        self._root, self._progress = dataset.root, progress
        self._asked, self._answered = 1, 0
        self._report_is_old = False
        self._wake, self._stop = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._work, daemon=True)

    @property
    def pending(self) -> bool:
        return self._answered < self._asked

    def notify(self) -> None:
        """Say that a review was stored."""
        self._asked += 1
        self._wake.set()

    def __enter__(self) -> Self:
        self._wake.set()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._wake.set()
        self._thread.join()
        if self.pending:
            self._apply()
        if self._report_is_old and not self.pending:
            from ispw_tools.curate.reporting import write_report  # would delay the first picture

            with suppress(DatasetError), writing(self._root) as dataset:  # another writer redraws it too
                write_report(dataset, self._progress)
        if self.problem:
            raise DatasetError(
                f"The reviews are saved, but the manifest lacks some. {self.problem} They are applied the "
                "next time that review, filter or build-crops runs."
            )

    def _work(self) -> None:
        while True:
            self._wake.wait(_RETRY_S if self.pending else None)
            if self._stop.wait(_GATHER_S):
                return
            self._wake.clear()
            if self.pending:
                self._apply()

    def _apply(self) -> None:
        asked, problems = self._asked, []
        try:
            if pending_changes(open_dataset(self._root)).rows:
                with writing(self._root) as dataset, self.index.unaffected():
                    problems = apply_decisions(dataset).problems
                self._report_is_old = True
            self.problem = f"A restored crop cannot be cut: {problems[0]}." if problems else None
            self._answered = asked
        except (IspwError, OSError) as error:
            self.problem = str(error)
