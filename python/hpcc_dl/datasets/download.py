"""Downloads a file, trying again while the fault may be a passing one."""

import time
from functools import partial
from http import HTTPStatus
from http.client import HTTPException
from urllib.error import HTTPError
from urllib.request import urlopen

from tqdm import tqdm

PAUSES_SECONDS = (1.0, 2.0, 4.0, 8.0)
TIMEOUT_SECONDS = 30.0
_CHUNK_BYTES = 1 << 16
_NOT_NOW = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)


def download(url: str) -> bytes:
    """Returns the whole file, or raises the last attempt's `OSError` or `HTTPException`."""
    for pause in PAUSES_SECONDS:
        try:
            return _attempt(url)
        except (OSError, HTTPException) as error:
            if _is_refusal(error):
                raise
        time.sleep(pause)
    return _attempt(url)


def _is_refusal(error: Exception) -> bool:
    return isinstance(error, HTTPError) and error.code < 500 and error.code not in _NOT_NOW


def _attempt(url: str) -> bytes:
    body = bytearray()
    name = url.rpartition("/")[2]
    with urlopen(url, timeout=TIMEOUT_SECONDS) as response:
        size = response.length
        # disable=None shows the bar on a terminal only.
        with tqdm(desc=name, total=size, unit="B", unit_scale=True, disable=None) as bar:
            for chunk in iter(partial(response.read, _CHUNK_BYTES), b""):
                body += chunk
                bar.update(len(chunk))
    # Read in chunks, a connection that was cut looks like the end of the file.
    if size is not None and len(body) < size:
        raise ConnectionError(f"the transfer ended after {len(body):,} of {size:,} bytes")
    return bytes(body)
