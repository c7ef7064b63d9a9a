import re
import shlex
import shutil

import pytest
from PIL import Image

from neurun import samples
from tests.acl_cl.support import require_device
from tests.docs.pages import NEEDS_A_CLUSTER, PAGES, program, run_page
from tests.environment import ROOT, require_program


def name(page):
    return str(page.relative_to(ROOT))


def prose(page):
    return re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)


def code(page):
    return "\n".join(map("".join, re.findall(r"```sh\n(.*?)```|```.*?```|`([^`\n]*)`", page.read_text(), re.DOTALL)))


def model_commands(page):
    """Without those for `mine`, the backend that the reader of the tutorial writes."""
    commands = re.findall(r"^neurun \w+ model\.tflite.*", page.read_text(), re.MULTILINE)
    return [command for command in commands if "mine" not in command]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [page for page in PAGES if program(page) and page != NEEDS_A_CLUSTER], ids=name)
def test_the_snippets_run(page, tmp_path):
    assert not re.search(r"\bray\b", program(page)), "it needs the cluster of tests/jobs/on_a_cluster.py"
    result = run_page(page, tmp_path)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("page", [page for page in PAGES if model_commands(page)], ids=name)
def test_the_commands_run_with_the_sample_as_their_model(page, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(samples.MODEL, "model.tflite")
    shutil.copy(samples.LABELS, "labels.txt")
    (tmp_path / "photos").mkdir()
    for photo in ("photo.jpg", "photo.png", "photos/seven.png"):
        Image.open(samples.IMAGE).save(photo)
    for command in model_commands(page):
        if "acl_cl" in command:
            require_device()
        if "--picture" in command:
            require_program("dot")
        result = cli(*shlex.split(command, comments=True)[1:])
        assert result.status == 0, f"{command}\n{result.stderr}"


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_the_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [name(page) for page in ROOT.glob("docs/*.md") if f"]({name(page)})" not in readme] == []


def test_the_commands_shown_have_the_options_shown(cli):
    shown = {}
    for page in PAGES:
        for command, rest in re.findall(r"(?:^|\$ |bin/)neurun ([a-z][a-z-]+)([^#|&\n]*)", code(page), re.MULTILINE):
            shown.setdefault(command, set()).update(re.findall(r" (--[a-z-]+)", rest))
    for command, options in shown.items():
        usage = cli(command, "--help")
        assert usage.status == 0, command
        assert options <= set(re.findall(r"--[a-z-]+", usage.stdout)), command
