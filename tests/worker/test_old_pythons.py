"""What the platform's process loads, under the old Pythons that its packages embed.

Each runs as a daemon's does: in the C locale, and finding the runtime by its link alone. The
runtime is this Python, in a folder whose name is not ASCII.
"""

import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import hpcc_dl
from processes import LENT_PACKAGES

JOBS = """
import collections, json, struct
from hpcc_dl import __version__
from hpcc_dl.embed import activities, answering, served

Block = collections.namedtuple("Block", "ordinal sizes bytes")
Part = collections.namedtuple("Part", "part bytes")
header = {"format": 1, "layout": "real4 x; unicode y;", "selection": {"target": "y"}}
names = ["\\xe9t\\xe9".encode("utf-16-le"), "\\u51ac".encode("utf-16-le")]
rows = [struct.pack("<fI", n, len(names[n > 50]) // 2) + names[n > 50] for n in range(100)]
blocks = [
    Block(0, bytearray(), bytearray(json.dumps(header).encode())),
    Block(1, bytearray(struct.pack("<100I", *map(len, rows))), bytearray(b"".join(rows))),
]

def request(job, **options):
    fixed = {"version": __version__, "network": None, "workunit": None}
    return json.dumps(dict(fixed, job=job, options=options))

def fit(**options):
    return list(activities.run(0, 1, request("fit", **options), [], [], [], blocks))

def score(parts, blocks, **options):
    return [row for row in answering.score(request("score", **options), parts, blocks) if row[0]]
"""


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    folder = tmp_path_factory.mktemp("node")
    runtime = folder / "modèles"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", runtime], check=True)
    (packages,) = runtime.glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text(LENT_PACKAGES)
    shutil.copytree(Path(hpcc_dl.__file__).parent, packages / "hpcc_dl")
    link = ["-I", "-m", "hpcc_dl.embed.link", folder / "hpcc_dl.pth"]
    subprocess.run([runtime / "bin/python", *link], check=True)
    return folder


@pytest.fixture(params=["3.6", "3.8", "3.10"])
def embedded(request, node, old_pythons):
    """Runs a program, and gives the words that it prints."""
    home, site = old_pythons / request.param, node / f"lib/python{request.param}/site-packages"
    site.mkdir(parents=True, exist_ok=True)
    shutil.copy(node / "hpcc_dl.pth", site)
    # The link acts only in a process that is not plain Python, and has mapped a file of this name.
    plugin = shutil.copy(home / "bin/python", node / f"py3embed{request.param}")
    variables = {
        **{name: os.environ[name] for name in ("PYTHONPYCACHEPREFIX",) if name in os.environ},
        "LC_ALL": "C",
        "PYTHONUTF8": "0",
        "PYTHONHOME": home,
        "PYTHONUSERBASE": node,
        "TMPDIR": node,
        "HPCC_DL_IDLE_SECONDS": "3",
        "OMP_NUM_THREADS": "1",
    }

    def run(*pieces):
        program = "\n".join(map(textwrap.dedent, pieces))
        finished = subprocess.run(
            [plugin, "-B", "-c", program], env=variables, cwd="/", capture_output=True, text=True
        )
        assert (finished.returncode, finished.stderr) == (0, ""), finished.stderr
        return finished.stdout.split()

    said = run("import sys; print('%d.%d' % sys.version_info[:2], sys.getfilesystemencoding())")
    assert said == [request.param, "ascii"]
    return run


def test_every_module_loads(embedded):
    modules = {file.stem for file in Path(hpcc_dl.__file__).parent.glob("embed/[a-z]*.py")}
    imports = f"from hpcc_dl.embed import {', '.join(modules)}"

    assert embedded(imports, "import hpcc_dl; print(hpcc_dl.__version__)") == [hpcc_dl.__version__]


def test_a_model_is_trained_kept_and_scored_and_an_error_arrives_whole(embedded):
    program = """
    parts = [Part(n, content) for kind, n, _, content in fit(epochs=40) if kind == "part"][::-1]
    version = score(parts, [], wanted="overview", seconds=600)[0][-1]
    print(served.see("query", version.encode()))
    answers = score([Part(1, version.encode())], blocks)
    print(len(answers), ascii(answers[0][1]), ascii(answers[-1][1]))
    try:
        fit(optimizer="ad\\xe2m")
    except Exception as error:
        print('"ad\\xe2m" is unknown' in str(error))
    """

    assert embedded(JOBS, program) == ["True", "100", ascii("été"), ascii("冬"), "True"]


def test_an_error_is_a_row_before_it_is_raised(embedded):
    program = """
    events = activities.run(0, 1, request("fit", optimizer="adamm"), [], [], [], blocks)
    print(next(text for kind, _, text, _ in events if kind != "tick").split()[-1])
    print(next(answering.score(request("score", seconds=0), [], blocks))[5].split()[0])
    """

    assert embedded(JOBS, program) == ['"adam"?', "seconds:"]


def test_a_save_names_who_holds_its_file(embedded):
    program = """
    from hpcc_dl.embed import dali, locks
    print(dali.ask("nowhere", "dalilocks") == "")  # no daliadmin lies beside this program
    held = [
        ("10.0.0.1:1", "/WorkUnits/W1"),
        ("10.0.0.2:1", "/WorkUnits/W2"),
        ("10.0.0.2:1", '/Files/Scope[@name="."]/SuperFile[@name="churn"]'),
    ]
    dali.ask = lambda *_: "".join("%s |1 |2 |3 |4 |5 |%s\\n" % lock for lock in held)
    locks._PATIENCE_SECONDS = 0.2
    print(locks.await_turn("dali", "W1", "churn::save_queue", "new") == "")
    refusal = locks.await_readers("dali", "W1", ["churn"], "new")
    print('"~churn", which is held by workunit W2.' in refusal)
    """

    assert embedded(program) == ["True"] * 3
