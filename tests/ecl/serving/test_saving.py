"""model.save, while other workunits use the name or save under it too."""

import re
import subprocess
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import numpy as np
import pytest

from ecl.harness import roxie
from ecl.harness.workunits import Workunit, wait_for
from hpcc_dl.models import model as stored
from making import fit, mlp, records

PRELUDE = "IMPORT model FROM DeepLearning.ECL; IMPORT Std; IMPORT Python3;\n"


@pytest.fixture(scope="module")
def save(site):
    """Gives the ECL that saves a model, which is told from others by its threshold."""
    x = np.arange(100.0)
    content = stored.to_bytes(fit(records({"x": x, "y": x > 50}, target="y"), mlp(2), epochs=1))
    rows = np.array([1, len(content)], "<u4").tobytes() + content
    base = site.dropped("base.model", rows)
    return lambda name, threshold: (
        f"model.save(model.withThreshold(model.load('{base}'), {threshold}), '~{name}')"
    )


def thresholds(site, *names):
    loads = ", ".join(f"model.load('~{name}').threshold" for name in names)
    return site.run(f"OUTPUT([{loads}], NAMED('found'));", "hthor")["found"]


def locks_on(site, name):
    listed = site.check("daliadmin", "server=.", "dalilocks", "files")
    return sum(line.endswith(f"|{name}") for line in listed.splitlines())


def ended(started):
    output = started.communicate(timeout=180)
    return Workunit(subprocess.CompletedProcess(started.args, started.returncode, *output))


def paused(site, before, after):
    """Starts a workunit, and waits until it has done `before`. Gives it, and what lets it go on."""
    flag = site.temporary / uuid.uuid4().hex
    started = site.start(
        f"""{PRELUDE}
        pause(STRING wuid) := EMBED(Python3)
            import os, time
            os.symlink(wuid, '{flag}')
            while os.path.islink('{flag}'):
                time.sleep(0.1)
        ENDEMBED;
        SEQUENTIAL({", ".join([*before, "pause(WORKUNIT)", *after])});""",
        "hthor",
        "paused",
    )
    wait_for(lambda: flag.is_symlink() or started.poll() is not None, "the workunit to pause")
    assert flag.is_symlink(), ended(started).text
    return started, flag


@contextmanager
def held(site, name):
    """A workunit has the name open for as long as this lasts. Gives its id."""
    opening = f"OUTPUT(Std.File.GetSuperFileSubCount('~{name}'))"
    holder, flag = paused(site, ["Std.File.StartSuperFileTransaction()", opening], [])
    try:
        yield flag.readlink().name
    finally:
        flag.unlink()
        ended(holder)


@pytest.mark.long
def test_saves_land_in_their_order_and_the_one_before_the_last_is_kept(site, save):
    name = "tests::queued"
    site.run(f"SEQUENTIAL({save(name, 0.1)}, {save(name, 0.2)});", "hthor")
    # The workunit that is submitted first saves last.
    saves = [paused(site, [], [save(name, threshold)]) for threshold in (0.4, 0.3)][::-1]

    with held(site, name):
        for count, (_, flag) in enumerate(saves, 1):
            flag.unlink()
            wait_for(lambda n=count: locks_on(site, f"{name}::save_queue") == n, "it to queue")

    assert [ended(started).failed for started, _ in saves] == [False, False]
    assert thresholds(site, name, f"{name}::previous") == [0.4, 0.3]
    assert site.check("dfuplus", "action=list", "server=.", "name=*").count(f"{name}::model_") == 2
    assert not site.logged(f"lock timed out on {name}")


@pytest.mark.long
def test_a_save_fails_by_the_holders_name_and_keeps_both_models(site, save):
    name = "held"  # Dali lists it in the scope "."
    site.run(save(name, 0.1) + ";", "hthor")

    with held(site, name) as holder:
        error = site.attempt(save("Held   ", 0.2) + ";").error

    assert f'waited 15 s for "~{name}", which is held by workunit {holder}.' in error
    assert error.endswith("for model.load.")  # with no backtrace from the plugin
    assert thresholds(site, name, re.search('kept as "~(.*?)"', error)[1]) == [0.1, 0.2]


@pytest.mark.long
@pytest.mark.parametrize("is_first", [False, True])
def test_a_save_that_dali_puts_off_never_lands_over_a_later_one(site, save, is_first):
    name = f"tests::put_off_{is_first:d}"
    before = f"Std.File.CreateSuperFile('~{name}')" if is_first else save(name, 0.1)
    site.run(f"{PRELUDE} {before};", "hthor")
    # As when a reader arrives in the instant between the last look at the locks and the commit.
    unlucky = f"""{PRELUDE}
        blind() := EMBED(Python3)
            from hpcc_dl.embed import locks
            locks.await_readers = lambda *_: ''
        ENDEMBED;
        SEQUENTIAL(blind(), {save(name, 0.2)});"""
    later, flag = paused(site, [], [save(name, 0.3)])

    with held(site, name):
        earlier = site.start(unlucky, "hthor", "earlier")
        wait_for(lambda: site.logged(f"lock timed out on {name}"), "Dali to put the save off")
    flag.unlink()

    assert not ended(later).failed
    error = ended(earlier).error
    if is_first:
        assert thresholds(site, name, re.search('kept as "~(.*?)"', error)[1]) == [0.3, 0.2]
    else:
        assert "is already a subfile" in error
        assert thresholds(site, name, f"{name}::previous") == [0.3, 0.1]


@pytest.mark.long
def test_a_users_own_model_named_previous_is_not_deleted_however_the_name_is_padded(site, save):
    name = "tests::own"
    padded = save("Tests :: Own   ", 0.3)  # as a STRING20 pads it

    error = site.attempt(
        f"SEQUENTIAL({save(name, 0.1)}, {save(f'{name}::previous', 0.2)}, {padded});", "hthor"
    ).error

    assert "to be free for the model that is replaced" in error
    assert thresholds(site, name, f"{name}::previous") == [0.1, 0.2]


@pytest.mark.long
def test_a_name_that_the_first_release_saved_loads_and_is_kept_when_replaced(site, save):
    name, file = "tests::released", "tests::released::model_w20260101-120000_4021"
    site.run(
        f"""{PRELUDE} SEQUENTIAL({save("tests::source", 0.1)},
            OUTPUT(DATASET('~tests::source', {{UNSIGNED4 part, DATA bytes}}, THOR), , '~{file}'),
            Std.File.CreateSuperFile('~{name}'), Std.File.AddSuperFile('~{name}', '~{file}'));"""
    )
    assert thresholds(site, name) == [0.1]

    site.run(save(name, 0.2) + ";", "roxie")

    assert thresholds(site, name, f"{name}::previous") == [0.2, 0.1]


@pytest.mark.long
def test_a_model_that_another_superfile_has_or_that_is_saved_again_is_not_deleted(site, save):
    name = "tests::again"
    first, second, third = (save(name, threshold) for threshold in (0.1, 0.2, 0.3))
    shared = f"Std.File.AddSuperFile('~tests::pinned', '~{name}', addContents := TRUE)"

    site.run(
        f"{PRELUDE} SEQUENTIAL({first}, {second}, {shared}, {first}, {first}, {third});", "hthor"
    )

    assert thresholds(site, name, f"{name}::previous", "tests::pinned") == [0.3, 0.1, 0.2]


@pytest.mark.long
def test_a_save_names_the_roxie_whose_request_holds_the_name(site, save):
    name, query = "tests::slowly_read", site.cluster.folder / "slowly.ecl"
    site.run(save(name, 0.1) + ";", "hthor")
    query.write_text(
        f"""IMPORT Python3;
        BOOLEAN slowly(UNSIGNED4 part) := EMBED(Python3)
            import time
            time.sleep(25)
            return True
        ENDEMBED;
        parts := DATASET('~{name}', {{UNSIGNED4 part, DATA bytes}}, THOR);
        OUTPUT(COUNT(NOFOLD(parts)(slowly(part))));"""
    )
    roxie.publish(site, query, "slowly")
    saving, flag = paused(site, [], [save(name, 0.2)])

    with closing(roxie.Client(site)) as client, ThreadPoolExecutor() as pool:
        pool.submit(client.ask, "slowly")
        wait_for(lambda: locks_on(site, name), "the request to open the name")
        flag.unlink()

        assert "which is held by the RoxieServer at 127.0.0.1:" in ended(saving).error
