"""Finds a pretrained encoder's files: in a folder, in the hub's cache, or on the hub."""

import socket
from contextlib import suppress
from fnmatch import fnmatch
from functools import partial
from pathlib import Path

import huggingface_hub
from huggingface_hub import errors

from hpcc_dl.errors import OptionError

_TIMEOUT = 10  # seconds for the hub's first answer
_WEIGHTS = "model*.safetensors"
# Never code or pickles, nor the copies for other runtimes that a model's subfolders hold.
_FILES = {
    "allow_patterns": ["*.json", "*.txt", "*.model", _WEIGHTS],
    "ignore_patterns": ["onnx/*", "openvino/*", "coreml/*"],
}


def folder_of(name: str) -> Path:
    is_path = name.startswith(("/", ".", "~")) or Path(name).is_dir()
    folder = Path(name).expanduser() if is_path else _from_hub(name)
    try:
        files = [path.name for path in folder.iterdir()]
    except OSError as error:
        raise OptionError(
            f'Encoder "{name}": expected a folder that can be read on {socket.gethostname()}: '
            f"{error.strerror}. On a cluster, every node needs it at the same absolute path."
        ) from None
    _check_files(name, files)
    return folder


def revision_of(folder: Path) -> str:
    """The commit that its files came from, or '' for a folder that the hub did not fill."""
    note = folder / ".cache/huggingface/download/config.json.metadata"  # of `hf download`
    with suppress(OSError):
        return note.read_text(errors="replace").partition("\n")[0]
    return folder.name if folder.parent.name == "snapshots" else ""


def _from_hub(name: str) -> Path:
    """`owner/model@revision` names a commit, a tag or a branch."""
    model, _, stated = name.partition("@")
    revision = stated or None
    download = partial(huggingface_hub.snapshot_download, model, revision=revision, **_FILES)
    try:
        with suppress(errors.LocalEntryNotFoundError):
            return Path(download(local_files_only=True))
        # The download itself would wait for ever behind a firewall that drops packets.
        about = huggingface_hub.HfApi().model_info(model, revision=revision, timeout=_TIMEOUT)
        _check_files(name, [file.rfilename for file in about.siblings or []])
        return Path(download())
    except errors.GatedRepoError:
        problem = "Hugging Face gives it only to accounts that have asked for it. Set HF_TOKEN"
    except errors.RevisionNotFoundError:
        problem = f'Hugging Face has no revision "{revision}" of it. Check it'
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        problem = "there is no such folder, and no such public model on Hugging Face. Check it"
    except PermissionError as error:
        problem = f"the download cannot be kept in {error.filename}. Set HF_HOME to another place"
    except (OSError, errors.HTTPError) as error:  # type: ignore[attr-defined]
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        problem = f"{socket.gethostname()} cannot get it from Hugging Face ({reason}). Try again"
    raise OptionError(
        f'Encoder "{name}": {problem}, or use a folder: where the hub can be reached, run '
        f'"hf download {name.replace("@", " --revision ")} --local-dir FOLDER", copy FOLDER to '
        "every node, and give its path as the name."
    )


def _check_files(name: str, files: list[str]) -> None:
    if "config.json" not in files:
        raise OptionError(f'Encoder "{name}": expected a config.json, as transformers writes it.')
    if not any(fnmatch(file, _WEIGHTS) for file in files):
        raise OptionError(
            f'Encoder "{name}": expected weights in model.safetensors, found none. Pickled weights '
            "(.bin) can run code, so they are not read. save_pretrained converts ones you trust."
        )
