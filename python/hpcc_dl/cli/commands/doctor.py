"""The `hpcc-dl doctor` command."""

import argparse

from hpcc_dl.cli import flags
from hpcc_dl.disk import megabytes
from hpcc_dl.errors import DeepLearningError


def register(commands: flags.Commands) -> None:
    parser = commands.add_parser("doctor", help="check this node, and say how to mend it")
    parser.set_defaults(run=_doctor)


def _doctor(_: argparse.Namespace) -> None:
    from hpcc_dl.installer import hpcc
    from hpcc_dl.jobs import doctor  # PyTorch is slow to load

    found, platform = doctor.examine(), hpcc.find()
    reserved = megabytes(found.thor_reservation)
    facts = {
        "Host": found.host,
        "Versions": found.versions,
        "Platform": platform.home if platform else "none, so only the command line can train here",
        "Devices": found.devices,
        "NVIDIA driver": found.driver or "none",
        "Memory": f"{megabytes(found.free_memory)} free, beside {reserved} reserved by Thor",
        "Spool": f"{megabytes(found.spool_space)} free in {found.spool_folder}",
        "model.custom": "allowed" if found.allows_custom else "turned off",
    }
    for name, fact in facts.items():
        print(f"{name:<15}{fact}")
    problems = [doctor.Problem(*one) for one in hpcc.problems(platform)] if platform else []
    problems += found.problems
    for one in problems:
        print(f"\nProblem: {one.problem}\nRemedy:  {one.remedy}", flush=True)
    if problems:
        raise DeepLearningError(f"Found {len(problems)} problem{'s' * (len(problems) > 1)}.")
    print("\nNo problems here. From ECL, model.doctor() checks every worker and their links.")
