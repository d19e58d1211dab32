"""Starts the supervisor in the background: `python -m hpcc_dl.worker DESCRIPTOR SOCKET_PATH`."""

import os
import socket
import sys
from pathlib import Path

from hpcc_dl import pod, site_settings
from hpcc_dl.errors import OptionError
from hpcc_dl.worker import inheritance
from hpcc_dl.worker.supervisor import Supervisor


def main() -> None:
    listener, path = socket.socket(fileno=int(sys.argv[1])), Path(sys.argv[2])
    try:
        site_settings.apply()
    except OptionError as error:
        sys.exit(str(error))
    if pod.is_here():
        inheritance.keep_to_the_charts_request(os.getppid())
    if os.fork():
        return
    os.setsid()
    with Path(os.devnull).open("r+b") as nowhere:
        for stream in (0, 1, 2):
            os.dup2(nowhere.fileno(), stream)
    inheritance.shed()
    Supervisor(listener, path).serve()


if __name__ == "__main__":
    main()
