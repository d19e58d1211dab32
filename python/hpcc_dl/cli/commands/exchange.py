"""The commands export and import. Their frameworks load only once one is chosen."""

import argparse
from pathlib import Path

from hpcc_dl.cli import flags, paths
from hpcc_dl.cli.commands import jobs
from hpcc_dl.disk import write_whole
from hpcc_dl.errors import ModelError, OptionError
from hpcc_dl.records.selection import OF_SERIES, Selection


def register(commands: flags.Commands) -> None:
    meaning = "write a model for Keras, ONNX Runtime or PyTorch"
    out = commands.add_parser("export", help=meaning, description=meaning, allow_abbrev=False)
    out.add_argument("model", type=Path, help="a file that train wrote")
    out.add_argument("--out", type=Path, required=True, help="a .keras, .onnx or .safetensors file")
    out.set_defaults(run=_export)

    meaning = "make a model of a network that Keras or PyTorch trained"
    into = commands.add_parser("import", help=meaning, description=meaning, allow_abbrev=False)
    into.add_argument("weights", type=Path, help="a .keras or .safetensors file")
    into.add_argument("--out", type=Path, required=True, help="where to write the model")
    into.add_argument(
        "--rows", type=Path, metavar="FILE", help="labelled rows such as it was trained on"
    )
    into.add_argument("--like", type=Path, metavar="MODEL", help="the model it was exported from")
    into.add_argument("--custom", type=Path, metavar="FILE", help="Python that builds the module")
    into.add_argument(
        "--pixels",
        choices=["unit", "bytes", "signed"],
        help="a Keras network's pixels are 0 to 1, 0 to 255, or -1 to 1 "
        "(default: bytes if it has a Rescaling layer, or else unit)",
    )
    flags.add(into, "fields", Selection, without=[*OF_SERIES, "pairs"])
    jobs.add_reading_flags(into)
    into.set_defaults(run=_import)
    for parser in (out, into):
        parser.add_argument("--allow-code", action="store_true", help="let a model's source run")


def _export(arguments: argparse.Namespace) -> None:
    from hpcc_dl.cli import runs
    from hpcc_dl.exchange import exporting

    paths.check_writable(arguments.out, [arguments.model])
    model = runs.load(arguments.model, arguments)
    write_whole(arguments.out, exporting.export(model, arguments.out.suffix.lower()))


def _import(arguments: argparse.Namespace) -> None:
    from hpcc_dl.cli import runs
    from hpcc_dl.cli.inputs import open_records
    from hpcc_dl.config import EvaluateOptions
    from hpcc_dl.exchange import importing
    from hpcc_dl.inference.scorer import Scorer
    from hpcc_dl.jobs import results
    from hpcc_dl.models.model import to_bytes

    path, custom, selection = arguments.weights, arguments.custom, flags.read(arguments, Selection)
    _check_flags(arguments, selection)
    paths.check_writable(arguments.out, [path, arguments.rows, arguments.like, custom])
    path.open("rb").close()  # so that a missing file is reported as any other is
    like = runs.load(arguments.like, arguments) if arguments.like else None
    rows = open_records(arguments.rows, arguments, selection) if arguments.rows else None
    try:
        if path.suffix == ".keras":
            model = importing.from_keras(path, like, rows, arguments.pixels)
        else:
            source = paths.read_text(custom) if custom else None
            model = importing.from_safetensors(path, like, rows, source)
    except ModelError as error:
        raise ModelError(f"{path}: {error}") from error
    if arguments.rows:  # a poor figure here shows a wrong order of fields or of classes at once
        data = open_records(arguments.rows, arguments, selection, model)
        print(results.evaluation(Scorer(model, EvaluateOptions()).evaluate(data))["summary"])
    write_whole(arguments.out, to_bytes(model))


def _check_flags(arguments: argparse.Namespace, selection: Selection) -> None:
    path = arguments.weights
    if path.suffix not in (".keras", ".safetensors"):
        remedy = {
            (".pt", ".pth", ".bin", ".ckpt", ".pkl"): " That is a pickle, which can run code. "
            "Write it again with safetensors.torch.save_file(module.state_dict(), name).",
            (".h5", ".hdf5"): " Load it in Keras 3, and save it as .keras.",
        }
        hint = "".join(text for suffixes, text in remedy.items() if path.suffix in suffixes)
        raise OptionError(f"Expected a .keras or .safetensors file, received {path}.{hint}")
    spare = "custom" if path.suffix == ".keras" else "pixels"
    if getattr(arguments, spare):
        raise OptionError(f"--{spare} does not apply to a {path.suffix} file.")
    if selection != Selection() and not arguments.rows:
        raise OptionError("The flags that choose fields need --rows.")
