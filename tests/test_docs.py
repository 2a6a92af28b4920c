"""The examples in the README and the manual run as written."""

import re
import shlex
from pathlib import Path

import jax
import pytest

from dynid._cli.main import run

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```(python|console)\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if BLOCK.search(page.read_text())]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
@jax.numpy_rank_promotion("allow")  # As readers have it, and as Keras needs it.
def test_examples(page, tmp_path, monkeypatch):
    monkeypatch.setenv("KERAS_HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    names = {}
    for language, code in BLOCK.findall(page.read_text()):
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
        for line in re.findall(r"^\$ dynid (.*)", code, re.MULTILINE):
            with pytest.raises(SystemExit) as stopped:
                run(shlex.split(line, comments=True))
            assert stopped.value.code == 0, line


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
