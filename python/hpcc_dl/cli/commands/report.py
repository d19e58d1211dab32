"""The command report. Its frameworks load only once it is chosen."""

import argparse
from pathlib import Path

from hpcc_dl.cli import flags, paths
from hpcc_dl.cli.commands import jobs
from hpcc_dl.disk import write_whole
from hpcc_dl.records.selection import Selection


def register(commands: flags.Commands) -> None:
    meaning = "write one HTML page about a model"
    parser = commands.add_parser("report", help=meaning, description=meaning, allow_abbrev=False)
    parser.add_argument("model", type=Path, help="a file that train wrote")
    parser.add_argument("file", type=Path, nargs="?", help="labelled rows to measure it on")
    parser.add_argument("--out", type=Path, required=True, help="where to write the page")
    parser.add_argument("--weight", help="a field that says how much each row counts")
    parser.add_argument("--target", help="which of several targets (default: the first)")
    parser.add_argument("--allow-code", action="store_true", help="let a model's source run")
    jobs.add_reading_flags(parser)
    parser.set_defaults(run=_report)


def _report(arguments: argparse.Namespace) -> None:
    from hpcc_dl.cli import runs
    from hpcc_dl.cli.inputs import open_records
    from hpcc_dl.config import EvaluateOptions
    from hpcc_dl.inference.scorer import Scorer
    from hpcc_dl.report import findings, page

    paths.check_writable(arguments.out, [arguments.model, arguments.file])
    model, selection = runs.load(arguments.model, arguments), flags.read(arguments, Selection)
    data = open_records(arguments.file, arguments, selection, model) if arguments.file else None
    scorer = Scorer(model, EvaluateOptions(target=selection.target))
    found = findings.Findings(model, scorer, data) if data else None
    write_whole(arguments.out, page.render(model, scorer, found).encode())
