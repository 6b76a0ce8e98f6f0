"""The manual says what the product does."""

import re
import shlex
import shutil

import pytest

import convexlearn as cl
from convexlearn.spec.reference import pages
from tests.conftest import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.S)


def test_the_generated_pages_are_current():
    for name, text in pages(ROOT / "specs").items():
        assert (ROOT / "docs" / name).read_text(encoding="utf-8") == text


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(
        r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text(encoding="utf-8")
    ):
        other = page.parent / target if target else page
        assert other.exists(), target
        headings = (
            re.findall(r"^#+ (.*)", other.read_text(encoding="utf-8"), re.M) if anchor else []
        )
        slugs = [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
        assert not anchor or anchor in slugs, f"{target}#{anchor}"


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "console")], ids=lambda p: p.name)
def test_shell_examples_run(page, run, tmp_path, monkeypatch):
    """Each line that is shown as output must begin a line of the real output."""
    shutil.copytree(ROOT / "specs", tmp_path / "specs")
    monkeypatch.chdir(tmp_path)
    for example in "".join(blocks(page, "console")).split("$ convexlearn ")[1:]:
        command, *shown = example.splitlines()
        command, _, file = command.partition(" > ")
        status, printed, said = run(*shlex.split(command))
        assert status == 0, said
        if file:
            (tmp_path / file).write_text(printed, encoding="utf-8")
        real = [" ".join(line.split()) for line in (said + printed).splitlines()]
        for line in (" ".join(each.removesuffix("…").split()) for each in shown):
            assert any(each.startswith(line) for each in real), (line, printed)


def assert_is_worth_showing(result):
    """An example is proved, and its model has learnt something that holds on every sample."""
    assert result.status == "optimal"
    for metrics in result.metrics.values():
        assert any(value is not None for value in metrics.values())
        # A clipped fit is meant to miss its outliers. Rare claims can be ranked, but not foretold.
        is_ranked = (metrics.get("gini") or 0) > 0.15
        assert metrics.get("r2", 1) > 0.05 or result.relaxation or is_ranked
        assert (metrics.get("concordance") or 1) > 0.6
        # Ordered levels are judged by their order, as neighbouring ones are easily confused.
        assert metrics.get("accuracy", 1) > 0.7 or metrics.get("concordance")


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_python_examples_run(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "specs", tmp_path / "specs")
    monkeypatch.chdir(tmp_path)
    exec("\n".join(blocks(page, "python")), names := {})
    assert_is_worth_showing(names["model"].result)


@pytest.mark.parametrize("text", [b for p in PAGES for b in blocks(p, "yaml") if "loss:" in b])
def test_example_specs_solve(text, monkeypatch):
    monkeypatch.chdir(ROOT)
    compiled = cl.compile(cl.Spec.from_yaml(text))
    model = compiled.solve()
    assert_is_worth_showing(model.result)
    verdict = compiled.verify(model)
    assert verdict.status == "optimal"
    assert verdict.objective == pytest.approx(model.result.objective)


def test_every_public_name_is_in_the_manual():
    manual = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    assert [
        name for name in cl.__all__ if f"cl.{name}" not in manual or not hasattr(cl, name)
    ] == []
