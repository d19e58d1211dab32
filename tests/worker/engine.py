"""Stands for one of the platform's processes: `engine.py SOURCE` trains a custom network.

It prints the job's error, so SOURCE can report on the job's process by raising.
"""

import json
import struct
import sys
from collections import namedtuple

from hpcc_dl import __version__
from hpcc_dl.embed import activities
from hpcc_dl.errors import DeepLearningError

Block = namedtuple("Block", "ordinal sizes bytes")
HEADER = {"format": 1, "layout": "real4 x; boolean y;", "selection": {"target": "y"}}
ROWS = b"".join(struct.pack("<f?", n, n > 50) for n in range(100))
BLOCKS = [Block(0, b"", json.dumps(HEADER).encode()), Block(1, struct.pack("<I", 5) * 100, ROWS)]

network = json.dumps({"format": 1, "layers": [{"type": "custom", "source": sys.argv[1]}]})
request = {"version": __version__, "job": "fit", "network": network, "workunit": None}
try:
    list(activities.run(0, 1, json.dumps(request | {"options": {}}), [], [], [], BLOCKS))
except DeepLearningError as error:
    print(error)
