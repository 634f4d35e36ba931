from collections.abc import Mapping
from typing import final

from fastpath.kernel import Table

@final
class Sessions:
    def __init__(self, table: Table, given_rates: Mapping[str, float]) -> None: ...
    def troubles(self) -> list[tuple[str, str, int]]: ...
