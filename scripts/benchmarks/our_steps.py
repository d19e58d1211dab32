"""Our side of the benchmark of steps: a whole training job, and what the peers need to copy it."""

import json
import random
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks import works
from benchmarks.step_works import WORKS, Plan
from hpcc_dl.communicator import SINGLE_PROCESS
from hpcc_dl.config import FitOptions
from hpcc_dl.jobs.fit import fit
from hpcc_dl.networks.description import read
from hpcc_dl.training.statistics import compute_statistics
from hpcc_dl.training.trainer import RunSpec
from making import Log, evaluate, history, network, records


def train(plan: Plan, _: Path | None = None, **options: Any) -> dict[str, Any]:
    training, held_out, roles = plan.tables()
    data, log = records(training, target="y", roles=roles), Log()
    model = fit(network(*WORKS[plan.name].layers), data, _options(plan, **options), log)
    notes = [note for note in log.notes if not note.startswith(("Epoch", "Training", "Holding"))]
    storage, *paths = model.provenance.optimisations
    ran = [model.provenance.precision, storage.partition(" (")[0], *paths, *notes, *log.warnings]
    return {
        "epoch": min(history(model, "seconds")[1:]),
        "accuracy": evaluate(model, records(held_out))["accuracy"],
        "ran": "; ".join(ran),
    }


def write_arrays(plan: Plan, folder: Path) -> None:
    """Writes the rows as `train` encodes them, and its network as Keras's JSON."""
    *tables, roles = plan.tables()
    described, options = network(*WORKS[plan.name].layers), _options(plan)
    training, held_out = (records(table, target="y", roles=roles) for table in tables)
    chunks = training.gather("train on")
    found = compute_statistics(
        chunks, training.selection, options, read(described), None, SINGLE_PROCESS
    )
    arrays = works.encoded(found.preprocessing, "train", chunks)
    arrays |= works.encoded(found.preprocessing, "test", held_out.chunks)
    np.savez(folder / f"{plan.name}.npz", **arrays)
    built = RunSpec(described, options, found).build(torch.device("cpu"))
    (folder / f"{plan.name}.json").write_text(json.dumps(built.stored))


def _options(plan: Plan, **more: Any) -> FitOptions:
    usual = {
        "epochs": plan.epochs,
        "batch_size": plan.batch,
        "device": "gpu" if plan.on_gpu else "cpu",
        "precision": "auto" if plan.on_gpu else "float32",
        "schedule": "constant",
        "validation_share": 0,
        "workers": 1,
        "seed": random.SystemRandom().randrange(2**31),  # the peers too start anywhere
    }
    return FitOptions(**usual | more)
