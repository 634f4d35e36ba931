"""The `fastpath` command."""

import atexit
import gc
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from fastpath.errors import FastpathError, UsageError
from pyops.cli.command import Command
from pyops.cli.registry import Unavailable, toolkit_commands
from pyops.cli.terminal import complain, say
from pyops.names import unknown
from pyops.signals import STOPS, heard_once

# No toolkit can take these names.
OWN = ("run", "steps", "sql", "fields", "explain", "new", "serve", "stream", "job", "execution", "metric", "host")
EXAMPLE = """To begin, try `fastpath demo`, or on a folder of captures:
  fastpath dns captures/ --where "rcode == 'NXDOMAIN'" --by client_ip --top 10"""


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns 0 on success, 1 if the run failed and 2 for wrong usage."""
    atexit.register(gc.freeze)  # Collecting all that was imported would only slow the exit.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # pyarrow loads NumPy, whose threads would only spin.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")  # Or each worker would fill a second heap.
    if sys.stdout is None:  # Closed by whoever started us. Read-only, so that rows sent there fail.
        sys.stdout = os.fdopen(os.open(os.devnull, os.O_RDONLY), "w")
    try:
        with heard_once(_abandon, [number for number in STOPS if signal.getsignal(number) != signal.SIG_IGN]):
            _dispatch(list(sys.argv[1:] if arguments is None else arguments))
            sys.stdout.flush()
    except BrokenPipeError:
        _drop_unwritten_output()
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except (FastpathError, OSError, MemoryError) as error:
        complain(error)
        _drop_unwritten_output()
        return 2 if isinstance(error, UsageError) else 1
    return 0


def _abandon(number: int) -> NoReturn:
    """Unwind, so that no temporary file stays behind."""
    raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)


def _drop_unwritten_output() -> None:
    """If it cannot be written, Python would try again as it exits, and complain."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _dispatch(arguments: list[str]) -> None:
    if arguments[:1] == ["help"] and arguments[1:]:
        arguments = [*arguments[1:], "--help"]
    commands = toolkit_commands()
    if not arguments or arguments[0] not in commands or arguments[0] in OWN:  # A table starts sooner without them.
        _add_own(commands)
    if not arguments or arguments[0] in ("-h", "--help", "help"):
        print(_overview(commands))
    elif arguments[0] == "--version":
        from importlib.metadata import version

        print("fastpath", version("fastpath-streams"))
    elif arguments[0] in commands:
        command = commands[arguments[0]]
        command.run(command.parse(arguments[1:]))
    elif os.path.exists(arguments[0]):
        raise UsageError(f"a table comes before the input, as in: fastpath packets {arguments[0]}")
    else:
        for command in commands.values():
            if isinstance(command, Unavailable):  # It may be one of that toolkit's commands.
                say(command.summary)
        raise unknown("command", arguments[0], commands)


def _add_own(commands: dict[str, Command]) -> None:
    from pyops.cli.introspection import Explain, Fields
    from pyops.cli.new import New
    from pyops.cli.run import Run, Steps
    from pyops.cli.service import Executions, Hosts, Jobs, Metrics, Serve, Streams
    from pyops.cli.sql import Sql

    own = (Run(), Steps(), Sql(commands), Fields(commands), Explain(commands), New(commands))
    commands.update(zip(OWN, (*own, Serve(), Streams(), Jobs(), Executions(), Metrics(), Hosts()), strict=True))


def _overview(commands: dict[str, Command]) -> str:
    lines = [f"  {name:9} {command.summary}" for name, command in commands.items()]
    return "\n".join(["usage: fastpath COMMAND [--help] ...", "", *lines, "", EXAMPLE])
