"""A docs page for each pack, from its claims and their snapshots."""

from collections import defaultdict

from probeclaims.fixtures.model_names import short
from probeclaims.fixtures.pack import Pack, controls
from probeclaims.fixtures.results import Result

from .records import Claim, claims, packs, table

KEY = """A cell gives the value and its 95% interval: ✓ supported, ✗ refuted, ? inconclusive, n/a not applicable.
○ is a refutation that was expected, as on a decoy. † marks an interval that holds a published figure.
`make docs` writes this page."""


def cell(result: Result) -> str:
    if result.reason:
        return "n/a"
    figures = "; ".join(part.figures for part in result.comparisons)
    return f"{result.mark} {figures}{' †' if result.published_in_interval else ''}"


def section(claim: Claim, pack: Pack) -> str:
    measured = [result for result in claim.results if not result.reason]
    rules = dict.fromkeys(
        " and ".join(dict.fromkeys(f"{p.quantity} {p.claimed}" for p in r.comparisons)) for r in measured
    )
    reasons = dict.fromkeys(result.reason for result in claim.results if result.reason)
    facts = {
        "Source": claim.source,
        "Supported when": ", or at another width ".join(rules),
        "Published": claim.published_text
        or ", ".join(f"{name} {figure:g}" for name, figure in claim.published.items()),
        "Not applicable where": "; ".join(reasons),
    }
    tiers = [
        tier
        for tier in dict.fromkeys((*pack.all_tiers, *(result.tier for result in claim.results)))
        if any(result.tier == tier for result in claim.results)
    ]
    rows: dict[str, dict[str | None, str]] = defaultdict(dict)
    for result in claim.results:
        rows[short(result.model) + (f", with {short(result.other)}" if result.other else "")][result.tier] = cell(
            result
        )
    parts = [f"## `{claim.name}`", claim.definition]
    if rows:
        header = ["Model", *(tier or "Result" for tier in tiers)]
        parts += ["\n".join(f"- **{name}:** {fact}" for name, fact in facts.items() if fact)]
        parts += [table(header, ([name, *(cells.get(tier, "") for tier in tiers)] for name, cells in rows.items()))]
    return "\n\n".join(parts)


def page(pack: Pack) -> str:
    source = f"[{pack.citation}]({pack.url})" if pack.url else pack.citation
    sections = (section(claim, pack) for claim in claims(pack.name).values())
    warning = controls().warning([result for claim in claims(pack.name).values() for result in claim.results])
    parts = [f"# {pack.title}", f"{source}.", warning and f"**{warning}**", pack.description, KEY, *sections]
    return "\n\n".join(filter(None, parts)) + "\n"


def index() -> str:
    rows = ([f"[`{pack.name}`](claims/{pack.name}.md)", pack.citation, str(len(claims(pack.name)))] for pack in packs())
    return table(["Pack", "Source", "Claims, with controls"], rows)
