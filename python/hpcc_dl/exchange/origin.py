"""All of a model but its network, which an import must find somewhere."""

import dataclasses
import zlib
from dataclasses import dataclass
from typing import Any, Self

from hpcc_dl.config import FitOptions
from hpcc_dl.models.model import Member, Model, Provenance, made_now
from hpcc_dl.networks.interface import Network
from hpcc_dl.preprocessing.pipeline import Preprocessing


@dataclass(frozen=True)
class Origin:
    preprocessing: Preprocessing
    layout: str  # of the records
    description: str = ""  # of the network, unless that holds source
    loss: str | None = None

    @classmethod
    def of(cls, model: Model) -> Self:
        member, provenance = model.member, model.provenance
        description = "" if member.carries_code else member.description
        return cls(member.preprocessing, provenance.layout, description, provenance.options["loss"])

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "preprocessing": self.preprocessing.to_json()}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        return cls(**{**stored, "preprocessing": Preprocessing.from_json(stored["preprocessing"])})

    def model(self, member: Member, network: Network) -> Model:
        """A model that has no history, since its weights were trained somewhere else."""
        mark = 0
        for weight in member.weights.values():
            mark = zlib.crc32(weight.tobytes(), mark)
        provenance = Provenance(
            options=dataclasses.asdict(FitOptions(loss=self.loss)),
            history=[],
            layers=[dataclasses.asdict(layer) for layer in network.layers],
            kept_epoch=0,
            training_rows=0,
            validation_rows=0,
            device="",
            optimisations=[],
            warnings=[],
            layout=self.layout,
            workunit="",
            origin=f"the imported weights {mark:08x}",
        )
        return made_now(Model([member], provenance))
