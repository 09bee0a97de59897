"""Telling the user what was loaded, once per run."""

import functools
import logging
import multiprocessing


@functools.lru_cache(maxsize=256)
def report_once(message: str) -> None:
    """Log `message` unless it was logged before, or this process is a worker, which repeats the load."""
    if multiprocessing.current_process().name == "MainProcess":
        logging.getLogger("pushgrasp").warning("%s", message)
