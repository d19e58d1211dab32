"""Uses transformers so that a configuration, whoever wrote it, cannot fetch or run code."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor, nn

from hpcc_dl.errors import DeepLearningError

VERSION = transformers.__version__
FROM_DISK: dict[str, Any] = {"local_files_only": True, "trust_remote_code": False}
# These name code, kernels or files, as do some of the keys that start with an underscore.
_UNSAFE = (
    *("auto_map", "custom_pipelines", "attn_implementation", "experts_implementation"),
    *("quantization_config", "transformers_weights", "backbone"),
)
# These hand their configuration to another library, which may download what it names.
_WRAPPERS = ("timm_wrapper", "timm_backbone")

# Its report of the weights that a head leaves unused reads like a fault.
transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


@contextmanager
def reading(name: str, kind: type[DeepLearningError]) -> Iterator[None]:
    """transformers answers a bad file or an unsuitable model with errors of any class."""
    try:
        yield
    except (DeepLearningError, MemoryError):
        raise
    except Exception as error:
        reason = " ".join(str(error).split())[:300]
        raise kind(f'Encoder "{name}" cannot be used: {type(error).__name__}: {reason}') from error


def configuration(settings: Mapping[str, Any]) -> transformers.PreTrainedConfig:
    safe = without_code(settings)
    if (kind := safe.get("model_type", "")) not in transformers.CONFIG_MAPPING:
        raise ValueError(
            f"expected an architecture that transformers {VERSION} has, received {kind!r}. "
            "Code that comes with a model is never run."
        )
    return transformers.CONFIG_MAPPING[kind].from_dict(safe)


def unfilled(settings: Mapping[str, Any]) -> nn.Module:
    """A module whose weights are yet to be given their values."""
    from transformers.initialization import no_init_weights

    with no_init_weights():
        return transformers.AutoModel.from_config(
            configuration(settings), dtype=torch.float32, trust_remote_code=False
        )


def read_weights(folder: Path, settings: Mapping[str, Any]) -> tuple[dict[str, Tensor], set[str]]:
    """Gives every weight of the module, and the names of those that the files lack."""
    module, report = transformers.AutoModel.from_pretrained(
        folder,
        config=configuration(settings),
        dtype=torch.float32,
        use_safetensors=True,
        output_loading_info=True,
        **FROM_DISK,
    )
    return module.state_dict(), set(report["missing_keys"])


def lasting_state(module: Any) -> dict[str, Tensor]:
    """The live weights, named as in published files: a module's own names change with releases."""
    from transformers.core_model_loading import revert_weight_conversion

    state = module.state_dict(keep_vars=True)
    own = {id(weight): name for name, weight in state.items() if weight.is_floating_point()}
    published = revert_weight_conversion(module, {name: state[name] for name in own.values()})
    renamed = {id(weight): name for name, weight in published.items()}
    return {renamed.get(key, name): state[name] for key, name in own.items()}


def without_code(settings: Mapping[str, Any]) -> dict[str, Any]:
    if settings.get("model_type") in _WRAPPERS:
        raise ValueError("expected a model for transformers, received one for timm.")
    return {
        key: without_code(value) if isinstance(value, dict) else value
        for key, value in settings.items()
        if not str(key).startswith("_") and key not in _UNSAFE
    }
