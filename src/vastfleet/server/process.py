"""Logging and signal handling for a foreground process."""

import asyncio
import logging
import signal


def log_to_stderr(level: int) -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", datefmt="%Y-%m-%d %H:%M:%S")
    logging.getLogger("vastfleet").setLevel(level)


def create_interrupt_event() -> asyncio.Event:
    """Return an event that SIGINT or SIGTERM sets."""
    interrupted = asyncio.Event()
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(signal_number, interrupted.set)
    return interrupted


def create_termination_event() -> asyncio.Event:
    """Return an event that a closed terminal or Ctrl-Z sets too. No further signal interrupts the cleanup."""
    interrupted = create_interrupt_event()
    for signal_number in (signal.SIGHUP, signal.SIGQUIT, signal.SIGTSTP):
        if signal.getsignal(signal_number) is not signal.SIG_IGN:  # as under nohup
            asyncio.get_running_loop().add_signal_handler(signal_number, interrupted.set)
    return interrupted
