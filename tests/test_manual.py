"""The README's transcript is real, and the manual's links lead somewhere."""

import re

import pytest

from tests.harness import ME, REPOSITORY, wait_until

NODES = "emulated"
PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]


def masked(text):
    text = re.sub(r"\d{4}-\S{14}|\d+ (second|minute|hour)s?|\d+:\d\d(:\d\d)?", "TIME", text)
    return text.split()


def test_the_transcript_in_the_readme(cluster):
    (transcript,) = re.findall(r"```console\n(.*?)```", PAGES[0].read_text(), re.DOTALL)
    for command, shown in re.findall(r"^\$ (.*)\n((?:[^$].*\n|\n)*)", transcript, re.MULTILINE):
        assert masked(cluster.run(command)) == masked(re.sub(r"\broot\b", ME, shown))
        wait_until(lambda: cluster.run("squeue -h -t R"))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)
