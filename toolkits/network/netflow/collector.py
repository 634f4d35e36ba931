"""The chores of the stateful step: saving what it knows, and naming exporters in the ledger."""

import time
from collections import Counter, defaultdict
from collections.abc import Mapping

from fastpath.errors import OutputError
from fastpath.keys import Key
from fastpath.ledger import Tally
from fastpath.state.snapshot import Snapshot
from toolkits.network.keys import SOURCE, address_key
from toolkits.network.netflow.exports import Exports

CHORE_SECONDS = 5.0
REFRESH_SECONDS = 300.0  # Even with no change, the saved times of use have to keep up.
MOST_NAMED = 1000  # Exporters in the ledger, for each kind of trouble.
MOST_SAID = 5  # And in a note.


class Collector(Exports):
    """With a `listen_address`, what exporters said is kept from one run to the next."""

    def __init__(
        self, records: str, sampling_rates: Mapping[str, float], lifetime: int, listen_address: str | None
    ) -> None:
        super().__init__(records, sampling_rates, lifetime)
        self._listen_address = listen_address
        self._path: str | None = None
        self._saved_changes = 0
        self._chores_due = self._refresh_due = 0.0
        self._by_exporter: dict[str, list[tuple[str, int]]] = {}

    def keys(self) -> list[Key]:
        return [address_key(SOURCE)]

    def assign(self, worker: int, workers: int) -> None:
        if self._listen_address:  # The same exporters come to it in the next run with as many workers.
            self._listen_address += f".{worker + 1}of{workers}"

    def open(self, wanted: frozenset[str]) -> None:
        self._chores_due = time.monotonic() + CHORE_SECONDS
        if self._listen_address:
            from toolkits.network.netflow.state import read_state, state_path

            self._path = state_path(self._listen_address)
            try:
                self.memory.load(read_state(self._path), time.time_ns())
            except (OSError, ValueError) as error:
                reason = getattr(error, "strerror", error)
                self.notes.append(f"started without the templates in {self._path}: {reason}")

    def maintain(self) -> None:
        now = time.monotonic()
        if now >= self._chores_due:
            self._chores_due = now + CHORE_SECONDS
            self._take_stock()
            if self.memory.changes != self._saved_changes or now >= self._refresh_due:
                self._refresh_due = now + REFRESH_SECONDS
                self._store_templates()

    def persist(self, s: Snapshot) -> None:
        super().persist(s)
        self._take_stock()  # So that `breakdown` is the same after saving as after loading.

    def close(self, commit: bool) -> None:
        self._store_templates()
        self._take_stock()
        for name, counts in self._by_exporter.items():
            if name.startswith("missed_"):
                worst = ", ".join(f"{count:,} from {exporter}" for exporter, count in counts[:MOST_SAID])
                self.notes.append(f"{name.replace('_', ' ')}: {worst}" + ", ..." * (len(counts) > MOST_SAID))

    def breakdown(self) -> dict[Tally, int]:
        return {
            Tally(f"{name} {exporter}", "", "counted"): count
            for name, counts in self._by_exporter.items()
            for exporter, count in counts
        }

    def _take_stock(self) -> None:
        totals: dict[str, Counter[str]] = defaultdict(Counter)
        for name, exporter, count in self.sessions.troubles():
            totals[name][exporter] += count
        self._by_exporter = {name: counts.most_common(MOST_NAMED) for name, counts in totals.items()}

    def _store_templates(self) -> None:
        if self._path:
            from toolkits.network.netflow.state import write_state

            try:
                write_state(self._path, self.memory.dump())
                self._saved_changes = self.memory.changes
            except OutputError as error:
                if (note := f"templates will not survive a restart: {error}") not in self.notes:
                    self.notes.append(note)
