"""Lends this environment's packages to another, which then takes no time to install."""

import sys

# The text of a .pth file. It leaves out the checkout, so the borrower needs its own hpcc_dl.
LENT_PACKAGES = "".join(f"{folder}\n" for folder in sys.path if folder.endswith("site-packages"))
