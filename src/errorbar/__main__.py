"""The process behind `errorbar` and `python -m errorbar`."""

import gc
from typing import NoReturn

from errorbar.cli import main


def launch() -> NoReturn:
    status = main()
    gc.freeze()  # Python would spend a sixth of a short command on freeing torch's modules.
    raise SystemExit(status)


if __name__ == "__main__":
    launch()
