"""What a workunit says when something goes wrong, and what it leaves behind."""

import re
import subprocess

import pytest

from ecl.harness.workunits import CHECKOUT, Workunit, wait_for

SMALL = """
points := DATASET(200, TRANSFORM({REAL8 x; BOOLEAN high},
                                 SELF.x := COUNTER % 17, SELF.high := COUNTER % 17 > 5), DISTRIBUTED);
prepared := Datasets.fromRecords(points, 'high');
trained := model.fit(model.mlp([4]), prepared, epochs := 2);
"""
ENDLESS = """
OUTPUT(model.fit(model.mlp([64]), Datasets.mnist.LoadTestData(), epochs := 100000).device);
"""


def thor_workers(site):
    return {process.pid for process in site.processes("thorslave_lcr")}


def log_of(site, name):
    wuid = site.cluster.run("ecl", "getwuid", "-n", name).stdout.strip()
    return wuid and site.cluster.run("eclplus", "action=dump", "server=.", f"wuid={wuid}").stdout


def start_training(site, target, name):
    running = site.start(ENDLESS, target, name)
    wait_for(lambda: "DeepLearning: Epoch 2/100000: loss" in log_of(site, name), "an epoch's log")
    assert running.poll() is None
    wait_for(lambda: len(site.processes("dl-fit")) == 1, "the job that sits out to end")
    (job,) = site.processes("dl-fit")
    return running, job


def outcome(running):
    printed = running.communicate(timeout=120)
    return Workunit(subprocess.CompletedProcess([], running.returncode, *printed))


def assert_recovered(site, target, workers):
    assert site.processes("dl-fit") == []
    assert site.run(SMALL + "OUTPUT(trained.keptEpoch, NAMED('kept'));", target)["kept"] == 2
    assert thor_workers(site) == workers
    assert [path for path in site.temporary.rglob("*") if path.is_file()] == []


@pytest.mark.parametrize("target", [pytest.param("hthor", marks=pytest.mark.long), "thor"])
def test_a_killed_job_fails_its_workunit_and_no_other(site, target):
    workers = thor_workers(site)
    running, job = start_training(site, target, f"killed_{target}")

    job.kill()

    assert "The fit job's process" in (error := outcome(running).error)
    assert "was killed by signal 9" in error
    assert_recovered(site, target, workers)


@pytest.mark.parametrize("target", ["hthor", "thor"])
def test_aborting_a_workunit_ends_its_job(site, target):
    workers = thor_workers(site)
    running, job = start_training(site, target, f"aborted_{target}")

    with subprocess.Popen(site.cluster.command("ecl", "abort", "-n", f"aborted_{target}")):
        wait_for(lambda: not job.is_running(), "the job to end", seconds=30)

    assert outcome(running).failed
    assert_recovered(site, target, workers)


def test_daliadmin_answers_as_the_watch_expects_and_from_10_takes_a_pods_flags(site, tmp_path):
    (config := tmp_path / "hthor.yaml").write_text(
        "version: 1\nhthor: {name: h}\nglobal: {name: g}\n"
    )
    is_old = re.search(r"_9\.\d+\.\d+", site.cluster.run("eclcc", "--version").stdout)
    flags = [] if is_old else [f"--config={config}", "--componentTag=global"]

    asked = site.cluster.run("daliadmin", "server=.", *flags, "count", "/WorkUnitAborts/W1")

    assert "Count of /WorkUnitAborts/W1 is: 0" in asked.stdout


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            "model.fit(model.mlp([4]), Datasets.fromRecords(points(x < 0), 'high'))",
            "no rows to train on",
        ),
        (
            "model.fit(model.mlp([4], ['rellu']), Datasets.mnist.LoadTrainData())",
            'Did you mean "relu"?',
        ),
        (
            "model.fit(model.mlp([4]), prepared, epochs := -1)",
            "epochs: expected a whole number of at least 1, received -1.",
        ),
        (
            "model.fit(model.mlp([4], [], [784, 9]), Datasets.mnist.LoadTestData())",
            'Field "label", row 8: expected one of the classes 0, 1, 2, 3, 4, 5, 6, 7, 8, received "9".',
        ),
        (
            "model.fit(model.cnn([4]), Datasets.mnist.LoadTestData([28, 27, 1]))",
            'Field "image", row 1: expected 756 bytes for shape [28, 27, 1], received 784.',
        ),
        (
            """model.train(model.mlp([4]), DATASET([{'learning_rte', '1'}], Datasets.data_types.optimizerRec),
                           DATASET([], Datasets.data_types.parameterRec), prepared)""",
            'Optimizer key "learning_rte" is unknown. Did you mean "learning_rate"?',
        ),
    ],
)
def test_bad_input_fails_the_workunit_before_training_and_thor_stays_up(site, call, message):
    workers = thor_workers(site)

    workunit = site.attempt(f"{SMALL} OUTPUT({call}.device);")

    assert message in workunit.error
    assert workunit.trainings == 0
    assert thor_workers(site) == workers


@pytest.mark.parametrize(
    ("size", "sprayed_as"), [pytest.param(784, 784, marks=pytest.mark.long), (784, 785)]
)
def test_a_file_sprayed_with_the_wrong_record_size_is_refused(site, size, sprayed_as):
    scope = f"tests::size_{size}_{sprayed_as}"
    site.dropped("misfit", bytes(n % 251 for n in range(size)) * (2 * sprayed_as))
    site.check(
        *("dfuplus", "action=spray", "server=.", "srcplane=mydropzone", "srcfile=misfit"),
        *(
            f"dstname={scope}::train",
            "dstcluster=mythor",
            "format=fixed",
            f"recordsize={sprayed_as}",
        ),
    )

    workunit = site.attempt(
        f"""digits := Datasets.mnist.makeNumpy(Datasets.mnist.read('~{scope}::train'));
        OUTPUT(model.fit(model.mlp([4], [], [784, 10]), digits).device);"""
    )

    assert "record size" in workunit.error
    assert workunit.trainings == 0


@pytest.mark.parametrize("target", ["hthor", "thor", "roxie"])
@pytest.mark.parametrize(
    "call",
    [
        "model.fit(model.init(), Datasets.fromRecords(failing, 'high')).device",
        "model.score(trained, failing, allowUnseen := '*'), ALL",
    ],
)
def test_a_failure_upstream_keeps_its_own_message_and_the_engine_stays_up(site, target, call):
    engines = thor_workers(site), site.processes("roxie")

    workunit = site.attempt(
        f"""{SMALL}
        failing := DATASET(100000, TRANSFORM(RECORDOF(points), SELF.high := TRUE,
            SELF.x := IF(COUNTER % 50000 = 40000, ERROR('the source broke'), COUNTER)), DISTRIBUTED);
        OUTPUT({call});""",
        target,
    )

    assert "the source broke" in workunit.error
    wait_for(lambda: not site.processes("dl-fit"), "the job to end", seconds=30)
    assert (thor_workers(site), site.processes("roxie")) == engines


def test_a_damaged_model_is_refused_and_a_failed_save_leaves_the_earlier_one(site):
    wuid = "OUTPUT(model.load('~tests::kept').wuid, NAMED('wuid'));"
    saved = site.run(
        SMALL + "model.save(trained, '~tests::kept'); OUTPUT(WORKUNIT, NAMED('wuid'));"
    )
    damaged = """
        parts := DATASET('~tests::kept', Datasets.data_types.modelPart, THOR);
        cut := PROJECT(parts, TRANSFORM(RECORDOF(parts), SELF.bytes := LEFT.bytes[..2000], SELF := LEFT));
        broken := ROW(TRANSFORM(Datasets.data_types.trainedModel, SELF.parts := cut, SELF := []));"""

    scoring = site.attempt(SMALL + damaged + "OUTPUT(model.score(broken, points));")
    saving = site.attempt(damaged + "model.save(broken, '~tests::kept');")

    assert "truncated or altered" in scoring.error
    assert "truncated or altered" in saving.error
    assert site.run(wuid)["wuid"] == saved["wuid"]

    replaced = site.run(
        "model.save(model.withThreshold(model.load('~tests::kept'), 0.25), '~tests::kept');"
    )
    after = site.run(
        """IMPORT Std;
        OUTPUT(model.load('~tests::kept').threshold, NAMED('cut'));
        OUTPUT(COUNT(Std.File.LogicalFileList('tests::kept::*')), NAMED('files'));""",
        "hthor",
    )
    assert (replaced.trainings, after["cut"], after["files"]) == (0, 0.25, 2)


@pytest.mark.parametrize("name", ["~tests::other::model_weights_2", "~tests::other::all"])
def test_saving_never_replaces_other_data(site, name):
    site.run(
        """IMPORT Std;
        IF(NOT Std.File.FileExists('~tests::other::all'), SEQUENTIAL(
            OUTPUT(DATASET([{42}], {INTEGER n}), , '~tests::other::model_weights_2'),
            Std.File.CreateSuperFile('~tests::other::all'),
            Std.File.AddSuperFile('~tests::other::all', '~tests::other::model_weights_2')));"""
    )

    assert "holds other data" in site.attempt(f"{SMALL} model.save(trained, '{name}');").error
    assert site.run(f"OUTPUT(DATASET('{name}', {{INTEGER n}}, THOR), NAMED('r'));")["r"] == [
        {"n": 42}
    ]


def test_a_missing_runtime_is_named_with_the_command_that_installs_it(site, tmp_path):
    (tmp_path / "job.ecl").write_text(f"IMPORT model, Datasets; {SMALL} OUTPUT(trained.device);")
    site.check("eclcc", "-I", CHECKOUT / "ECL", tmp_path / "job.ecl", "-o", tmp_path / "job")

    # A site that has the runtime installed must not be seen.
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['hpcc_dl'] = None")
    finished = site.cluster.run("env", f"PYTHONPATH={tmp_path}", tmp_path / "job")

    assert (
        "not installed on this node. Run the bundle's scripts/install"
        in finished.stdout + finished.stderr
    )
