"""Moves a model between a file and the logical file that model.save and model.load use.

It also lists those logical files.
"""

import os
import re
import struct
import tempfile
import uuid
from pathlib import Path
from xml.etree import ElementTree

from hpcc_dl.datasets.dfuplus import Dfuplus, find_program, run_program
from hpcc_dl.datasets.spray import Sprayer
from hpcc_dl.errors import DeepLearningError, ModelError, OptionError
from hpcc_dl.models import model as stored

_ROW = struct.Struct("<II")  # how a modelPart starts on disk: its number, and its bytes' count
_WORKUNIT_SECONDS = 1_800
# dfuplus has no transactions, so model.save does the swap. It runs no source that the model has.
_SAVE = """
IMPORT model FROM DeepLearning.ECL;
#WORKUNIT('name', 'hpcc-dl models put');
model.save(model.load('~{staged}', allowCode := TRUE), '~{name}');
"""


_LIST = """
IMPORT model FROM DeepLearning.ECL;
#WORKUNIT('name', 'hpcc-dl models list');
OUTPUT(model.list('~{pattern}'), ALL, NAMED('models'));
"""


def put(sprayer: Sprayer, content: bytes, name: str, target: str) -> str:
    """Saves a model, and gives its version. One of that name stays whole until this one is."""
    version, name, ecl = stored.verify(content), _checked(name), find_program("ecl")
    staged = f"hpcc_dl::staged::{uuid.uuid4().hex}"
    with tempfile.TemporaryDirectory() as folder:
        rows = Path(folder, "model")
        rows.write_bytes(_as_rows(content))
        # The rows differ in size, so the file must not be cut among the nodes.
        sprayer.spray(rows, staged, format="fixed", recordsize=1, nosplit=1)
        try:
            program = _SAVE.format(staged=staged, name=name)
            _run(ecl, program, target, sprayer.dfuplus, f'"{name}" was not saved')
        finally:
            sprayer.dfuplus.remove(staged)
    return version


def get(sprayer: Sprayer, name: str) -> tuple[bytes, str]:
    """A saved model, and its version."""
    content = _from_rows(sprayer.despray(_checked(name)))
    try:
        return content, stored.verify(content)
    except ModelError as error:
        raise ModelError(f'The logical file "{name}" is not a saved model. {error}') from error


def listed(login: Dfuplus, pattern: str, target: str) -> list[dict[str, str]]:
    """The rows of model.list."""
    program = _LIST.format(pattern=_checked(pattern, wildcards="*?"))
    printed = _run(find_program("ecl"), program, target, login, "The models were not listed")
    rows = map(ElementTree.fromstring, re.findall("<Row>.*?</Row>", printed, re.S))
    return [{field.tag: field.text or "" for field in row} for row in rows]


def _checked(name: str, wildcards: str = "") -> str:
    if not re.fullmatch(rf"~?[\w.{wildcards}-]+(::[\w.{wildcards}-]+)*", name, re.ASCII):
        raise OptionError(
            f'Expected a logical file name of letters, digits, "_", "." and "-", such as '
            f'"~models::churn", received "{name}".'
        )
    return name.removeprefix("~")


def _as_rows(content: bytes) -> bytes:
    return b"".join(_ROW.pack(n, len(piece)) + piece for n, piece in stored.parts(content))


def _from_rows(rows: bytes) -> bytes:
    parts, at = [], 0
    while at + _ROW.size <= len(rows):
        number, size = _ROW.unpack_from(rows, at)
        if not size:
            return rows  # other data, which would take long to step through
        at += _ROW.size + size
        parts.append((number, rows[at - size : at]))
    return b"".join(piece for _, piece in sorted(parts))


def _run(ecl: str, program: str, target: str, login: Dfuplus, failure: str) -> str:
    server = login.url
    settings = {
        "ECL_WATCH_IP": server.hostname or ".",
        "ECL_WATCH_PORT": str(server.port or 8010),
        "ECL_SSL": str(server.scheme == "https").lower(),
        "ECL_USER_NAME": login.username,
        "ECL_PASSWORD": login.password,
    }
    late = f"The workunit did not end within {_WORKUNIT_SECONDS} seconds."
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "models.ecl")).write_text(program)
        command = [ecl, "run", target, str(path)]
        run = run_program(command, _WORKUNIT_SECONDS, late, env=os.environ | settings, input="")
    if run.returncode:
        said = "\n".join(re.findall("<Message>(.*?)</Message>", run.stdout, re.S)) or run.stdout
        raise DeepLearningError(
            f"{failure}. It needs the bundle installed here, and a --target that "
            f"runs it. The platform said:\n{said.strip()}"
        )
    return run.stdout
