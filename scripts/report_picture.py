"""Draw the README's picture: the top of the report, made from the recorded results of two models. It needs Chromium."""

import inspect
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

from playwright.sync_api import sync_playwright

from probeclaims.fixtures.reporting.overview import Overview, Section
from probeclaims.fixtures.reporting.pages import write_pages
from probeclaims.fixtures.run_results import RunResults

from .headlines import MODELS
from .records import ORGANISMS, ROOT, claims, packs

PICTURE = ROOT / "docs/report.png"


def recorded_overview() -> Overview:
    sections = []
    for pack in packs():
        results = [
            replace(
                result,
                pack=pack.name,
                source=claim.source,
                published_text=claim.published_text,
                sentence=" ".join(inspect.cleandoc(claim.definition).partition("\n\n")[0].split()),
            )
            for claim in claims(pack.name).values()
            for result in claim.results
            if result.model in (*MODELS, *ORGANISMS) and result.tier not in pack.source_tiers
        ]
        sections.append(Section(pack, results))
    return Overview(RunResults(), sections, list(MODELS), is_interrupted=False)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        write_pages(Path(folder), recorded_overview(), None, {}, 0, is_verbose=False)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1120, "height": 534})
        page.goto(Path(folder, "index.html").as_uri())
        page.screenshot(path=PICTURE)


if __name__ == "__main__":
    main()
