"""Starts the `fastpath` command. It is outside the packages so that it runs before any of them is imported."""

import gc


def main() -> int:
    gc.disable()  # Importing makes many objects and no garbage, and searching them is a tenth of a short run.
    from pyops import cli

    gc.freeze()
    gc.enable()
    return cli.main()
