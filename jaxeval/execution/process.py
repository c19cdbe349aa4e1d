"""Whether the process is jaxeval's own. Only then may it change settings that a library leaves alone."""

import atexit
import gc
import os
import signal
import sys

owned = False


def own() -> None:
    """For the CLI. JAX then takes GPU memory as it needs it, and not most of the card at once.

    Being asked to end tidies up as Ctrl-C does, unless that is ignored, as under nohup.
    """
    global owned
    owned = True
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    # Full collections, one of them at exit, would search all of JAX's modules again and again and find nothing.
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    atexit.register(gc.freeze)
    for number in (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, lambda number, _: sys.exit(128 + number))
