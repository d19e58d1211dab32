"""The AWS image's template, the Helm values and the shell scripts, each before its own checker."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]
TEMPLATE = (CHECKOUT / "ami/deep-learning.pkr.hcl").read_text()
SOURCE = re.search(r'^source "amazon-ebs".*?^}', TEMPLATE, re.S | re.M)[0]

# Packer's syntax check accepts any name. Each of these is in the plugin's reference for amazon-ebs.
PLUGIN_VERSION = "1.8.2"
KNOWN_TO_THE_PLUGIN = {
    *("region", "subnet_id", "ami_name", "imds_support", "instance_type", "ssh_username"),
    *("temporary_key_pair_type", "temporary_security_group_source_public_ip"),
    *("associate_public_ip_address", "source_ami_filter", "owners", "filters"),
    *("launch_block_device_mappings", "device_name", "volume_type", "volume_size", "encrypted"),
    *("delete_on_termination", "metadata_options", "http_endpoint", "http_tokens"),
    "http_put_response_hop_limit",
}
VARIABLES = {
    "region": "nowhere",
    "ubuntu_ami": "none",
    "platform_url": "https://packages.invalid/platform.deb",
    "platform_sha256": "0" * 64,
}


def run(program, *arguments):
    if not shutil.which(program):
        pytest.skip(f"{program} is not on PATH")
    variables = {**os.environ, "CHECKPOINT_DISABLE": "1"}  # Packer would ask for its news
    finished = subprocess.run(
        [program, *arguments], cwd=CHECKOUT, env=variables, capture_output=True, text=True
    )
    return finished.returncode, finished.stdout + finished.stderr


def validate_without_amazon(folder, **changes):
    """Packer checks all the rest in full once its own null builder stands in for the plugin's."""
    text = TEMPLATE.replace(SOURCE, 'source "null" "node" { communicator = "none" }')
    text = re.sub(r"(?sm)^  required_plugins.*?^  }", "", text).replace("amazon-ebs", "null")
    (folder / "rest.pkr.hcl").write_text(text)
    given = [f"-var={name}={value}" for name, value in (VARIABLES | changes).items()]
    return run("packer", "validate", *given, folder)


@pytest.mark.parametrize("check", ["fmt -check -diff", "validate -syntax-only"])
def test_packer_accepts_the_template(check):
    status, said = run("packer", *check.split(), "ami")

    assert status == 0, said


@pytest.mark.parametrize("profile", ["current", "p3"])
def test_the_variables_and_provisioners_are_valid(profile, tmp_path):
    status, said = validate_without_amazon(tmp_path, profile=profile)

    assert status == 0, said


@pytest.mark.parametrize(
    ("name", "value", "complaint"),
    [
        ("profile", "p2", "Expected current"),
        ("platform_sha256", "abc", "Expected 64 hexadecimal digits"),
        ("platform_url", "http://packages.invalid/platform.deb", "Expected an https://"),
    ],
)
def test_a_bad_variable_is_refused(name, value, complaint, tmp_path):
    status, said = validate_without_amazon(tmp_path, **{name: value})

    assert status
    assert complaint in said


def test_the_builder_has_only_attributes_that_the_plugin_documents():
    without_filters = re.sub(r"filters = {.*?}", "filters = {}", SOURCE, flags=re.S)

    assert set(re.findall(r"^ +(\w+) +[={]", without_filters, re.M)) == KNOWN_TO_THE_PLUGIN
    assert f'version = "= {PLUGIN_VERSION}"' in TEMPLATE
    assert set(re.findall(r"var\.(\w+)", SOURCE)) <= set(re.findall(r'variable "(\w+)"', TEMPLATE))


def test_the_image_and_its_builder_require_imdsv2():
    assert re.search(r'imds_support += "v2.0"', SOURCE)
    assert re.search(r'http_tokens += "required"', SOURCE)


def test_shellcheck_passes_every_script():
    folders = (".ci", "ami", "container", "scripts")
    files = [path for name in folders for path in (CHECKOUT / name).rglob("*") if path.is_file()]
    scripts = [path for path in files if path.read_bytes().startswith(b"#!/usr/bin/env bash")]

    status, said = run("shellcheck", "-x", "--check-sourced", "--source-path=SCRIPTDIR", *scripts)

    assert CHECKOUT / "ami/provision.sh" in scripts
    assert status == 0, said


def test_the_platforms_chart_gives_a_gpu_to_thors_workers_alone():
    if "HPCC_DL_TEST_CHART" not in os.environ:
        pytest.skip("HPCC_DL_TEST_CHART does not name the platform's Helm chart")
    chart, values = os.environ["HPCC_DL_TEST_CHART"], "--values=container/values.yaml"

    status, said = run("helm", "template", "x", chart, values, "--set=global.image.root=ours")

    assert status == 0, said
    (job,) = [part for part in re.split(r"\n  (?=\S+\.yaml:)", said) if "key: nvidia" in part]
    assert job.startswith("thorworker-job.yaml")
    assert re.search(r'limits:\n(.*(cpu|memory).*\n)* +nvidia.com/gpu: "1"', job)
    assert re.search(r'HPCC_DL_CHECKPOINTS"?\n +value: "?/var/lib/HPCCSystems/hpcc-data/', job)
    assert re.search(r'mountPath: "?/var/lib/HPCCSystems/hpcc-data"?\n', job)
    assert "MY_POD_NAME" in job  # by which the runtime knows a pod
    assert re.search(r'image: "?ours/platform-deep-learning:', job)
