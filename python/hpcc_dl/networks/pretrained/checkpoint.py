"""What a folder of Hugging Face files says about its encoder."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import transformers
from torch import Tensor

from hpcc_dl.errors import OptionError, listing
from hpcc_dl.networks.pretrained import hub, library
from hpcc_dl.networks.pretrained.encoder import Pooling, Recipe
from hpcc_dl.networks.pretrained.framing import Framing
from hpcc_dl.preprocessing.encoders.subwords import Subwords
from hpcc_dl.records import limits

_USUAL_LENGTH = 512
_RESERVED_POSITIONS = 2  # by RoBERTa and its kin


@dataclass(frozen=True)
class Checkpoint:
    name: str  # as the user gave it
    folder: Path

    @property
    def origin(self) -> dict[str, str]:
        """As a model stores it."""
        return {"name": self.name, "revision": hub.revision_of(self.folder)}

    @cached_property
    def reads_text(self) -> bool:
        processors = ("preprocessor_config.json", "processor_config.json")
        return not any((self.folder / file).exists() for file in processors)

    @cached_property
    def framing(self) -> Framing:
        from transformers.models.auto.image_processing_auto import AutoImageProcessor

        with library.reading(self.name, OptionError):
            return Framing.like(
                AutoImageProcessor.from_pretrained(self.folder, backend="pil", **library.FROM_DISK)
            )

    def subwords(self, field: str, length: int | None) -> Subwords:
        """By default a text is cut where the encoder's makers cut it."""
        tokenizer = self._tokenizer
        positions = self._settings.get("max_position_embeddings") or limits.SEQUENCE_LENGTH
        stated = tokenizer.model_max_length
        most = stated if stated <= positions else positions - _RESERVED_POSITIONS
        least = tokenizer.num_special_tokens_to_add() + 1
        if length and not least <= length <= most:
            raise OptionError(
                f'roles, field "{field}": expected a length from {least} to {most:,} for the '
                f'encoder "{self.name}", received {length:,}.'
            )
        usual = self._json("sentence_bert_config.json").get("max_seq_length") or _USUAL_LENGTH
        codes = max(tokenizer.get_vocab().values()) + 2
        return Subwords(tokenizer.backend_tokenizer.to_str(), codes, length or min(usual, most))

    def load(self) -> tuple[Recipe, dict[str, Tensor]]:
        with library.reading(self.name, OptionError):
            weights, missing = library.read_weights(self.folder, self._settings)
        # A classifier's checkpoint often has no pooler, and then none is used.
        if lacking := sorted(name for name in missing if not name.startswith("pooler.")):
            raise OptionError(f'Encoder "{self.name}": its files lack {listing(lacking)}.')
        pooling: Pooling = "first" if missing else "own"
        if not self.reads_text:
            return Recipe(self._settings, pooling, self.framing), weights
        takes_first = self._json("1_Pooling/config.json").get("pooling_mode_cls_token")
        return Recipe(self._settings, "first" if takes_first else "mean", None), weights

    @cached_property
    def _settings(self) -> dict[str, Any]:
        with library.reading(self.name, OptionError):
            config = library.configuration(self._json("config.json"))
            if config.is_encoder_decoder:
                raise ValueError(
                    f"expected an encoder, received {config.model_type}'s decoder too."
                )
            # Of a model such as CLIP, which has two towers, the one for images serves.
            return library.without_code(
                (getattr(config, "vision_config", None) or config).to_dict()
            )

    @cached_property
    def _tokenizer(self) -> Any:
        with library.reading(self.name, OptionError):
            tokenizer: Any = transformers.AutoTokenizer.from_pretrained(
                self.folder, config=library.configuration(self._settings), **library.FROM_DISK
            )
            # Given no files, transformers makes a tokenizer to which every word is unknown.
            if not tokenizer.is_fast or len(tokenizer) <= len(tokenizer.all_special_ids) + 1:
                raise ValueError("expected a tokenizer.json or a preprocessor_config.json.")
            return tokenizer

    def _json(self, file: str) -> dict[str, Any]:
        path = self.folder / file
        with library.reading(f"{self.name}/{file}", OptionError):
            return dict(json.loads(path.read_bytes())) if path.exists() else {}
