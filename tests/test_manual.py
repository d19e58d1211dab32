"""The manual's links lead somewhere, and it covers the public surface."""

import re
from pathlib import Path

import pytest

import surface

CHECKOUT = Path(__file__).parents[1]
PAGES = {
    str(page.relative_to(CHECKOUT)): page.read_text()
    for pattern in ("*.md", "[a-z]*/README.md", "docs/*.md")
    for page in sorted(CHECKOUT.glob(pattern))
}
REFERENCE = PAGES["docs/reference.md"]
DEFINITIONS = surface.definitions()


def prose(text):
    return re.sub(r"```.*?```", "", text, flags=re.S)


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose(page.read_text()), re.M)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def leads_somewhere(link, page):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchors(target).count(anchor) == 1)


@pytest.mark.parametrize("name", PAGES)
def test_every_link_leads_to_a_file_and_to_one_heading(name):
    without_code = re.sub("`[^`]*`", "", prose(PAGES[name]))
    links = re.findall(r"\]\((?!https://)([^)]*)\)", without_code)

    assert [link for link in links if not leads_somewhere(link, CHECKOUT / name)] == []


def test_every_page_that_the_source_names_exists():
    folders = ("ECL", "ami", "container", "examples", "python", "scripts", "tests")
    files = (file for folder in folders for file in (CHECKOUT / folder).rglob("*"))
    texts = (file.read_bytes() for file in files if file.is_file() and file.suffix != ".pyc")
    named = {name.decode() for text in texts for name in re.findall(rb"docs/[\w-]+\.md", text)}

    assert named
    assert named - set(PAGES) == set()


def test_the_readme_leads_to_every_page():
    assert set(PAGES) - set(re.findall(r"\]\(([^)#]*)", PAGES["README.md"])) == {"README.md"}


def test_the_reference_names_every_definition():
    quoted = set(re.findall(r"`([\w.]+)`", REFERENCE))

    def is_named(name):
        module, _, member = name.rpartition(".")
        return name in quoted or (module in DEFINITIONS and member in quoted)

    assert [name for name in DEFINITIONS if not is_named(name) and name != "tune"] == []


@pytest.mark.parametrize("name", PAGES)
def test_every_definition_that_a_page_names_exists(name):
    named = re.findall(r"(?<![\w./-])((?:model|Datasets|tune|learners)\.\w+)", PAGES[name])

    assert set(named) - set(DEFINITIONS) == set()


def test_the_reference_gives_parameters_in_their_order():
    tables = re.findall(r"^\| Definition \| Parameters .*\n.*\n((?:\|.*\n)+)", REFERENCE, re.M)
    rows = [row.split("|")[1:3] for table in tables for row in table.splitlines()]
    stated = {name: cell for names, cell in rows for name in re.findall(r"`([\w.]+)`", names)}
    del stated["model.fit"]  # its row links to the tables of options

    for name, cell in stated.items():
        kind, parameters, _ = DEFINITIONS.get(name) or DEFINITIONS[f"layers.{name}"]
        parameters = DEFINITIONS[kind[2:]][1] if kind.startswith("= ") else parameters
        names = [(surface.name_in(one), "=" in one) for one in parameters]
        required, _, optional = (re.findall(r"\w+", part) for part in cell.partition("*"))
        assert [(one, False) for one in required] + [(one, True) for one in optional] == [
            one for one in names if one[0] != "modelIn"
        ], name
    assert len(stated) > 60


def test_the_manual_names_every_command_and_flag():
    commands, text = surface.commands(), "".join(PAGES.values())
    words = {name.removeprefix("hpcc-dl ") for name in commands if name.startswith("hpcc-dl ")}
    flags = {one.split()[0] for own in commands.values() for one in own if one.startswith("--")}

    def is_named(flag):
        in_ecl = re.sub(r"-(\w)", lambda found: found[1].upper(), flag[2:])
        return re.search(rf"{flag}(?![\w-])", text) or f"`{in_ecl}`" in text

    assert [word for word in words if not re.search(rf"`{word}[ `]", REFERENCE)] == []
    assert [flag for flag in flags if not is_named(flag)] == []


def test_every_file_that_the_architecture_names_exists():
    named = re.findall(r"`([\w/]+(?:\.py|\.ecl|/))`", PAGES["docs/architecture.md"])
    folders = (CHECKOUT / folder for folder in ("ECL", "docs", "python", "tests"))
    paths = [str(path) for folder in folders for path in (folder, *folder.rglob("*"))]

    def exists(name):
        return any(path.endswith("/" + name.rstrip("/")) for path in paths)

    assert len(named) > 50
    assert [name for name in named if not exists(name)] == []


def test_only_pages_whose_commands_a_test_runs_show_a_console():
    tests = (file.read_text() for file in (CHECKOUT / "tests").glob("*/**/test_*.py"))
    runners = "".join(text for text in tests if r"^\$ hpcc-dl " in text)
    shown = [Path(name).name for name, text in PAGES.items() if "```console" in text]

    assert shown
    assert [name for name in shown if not re.search(rf'["/]{name}"', runners)] == []
