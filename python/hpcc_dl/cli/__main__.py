"""Runs `hpcc-dl` with a given Python, wherever its command was installed."""

import sys

from hpcc_dl.cli.main import main

sys.exit(main())
