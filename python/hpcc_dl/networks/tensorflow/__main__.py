"""TensorFlow's process: `python -m hpcc_dl.networks.tensorflow DESCRIPTOR`."""

import os
import sys
import threading
import time
from multiprocessing.connection import Connection

from hpcc_dl.networks import use_tensorflow


def main() -> None:
    threading.Thread(target=_end_with, args=[os.getppid()], daemon=True).start()
    use_tensorflow()
    from hpcc_dl.networks.tensorflow import hosted

    hosted.serve(Connection(int(sys.argv[1])))
    os._exit(0)  # TensorFlow's threads may still be waiting for a batch


def _end_with(parent: int) -> None:
    """A job that is killed cannot tell this process, which may be deep in a long step."""
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)


if __name__ == "__main__":
    main()
