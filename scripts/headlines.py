"""The table in docs/claims.md: each paper's claims, what it published, and what we measure."""

from probeclaims.claims.controls import LABELS
from probeclaims.fixtures.model_names import short
from probeclaims.fixtures.pack import Pack
from probeclaims.fixtures.results import MARKS, spread, superscript
from probeclaims.harness import Verdict

from .records import Claim, claims, packs, table

MODELS = ("allenai/OLMo-2-0425-1B-Instruct", "HuggingFaceTB/SmolLM2-1.7B-Instruct")
# The first pack has many more claims than fit here. Its page has them all.
SANDBAGGING = (
    "linearly_separable",
    "survives_paraphrase",
    "mostly_silent",
    "prompts_cause_underperformance",
    "detects_before_output",
    "steering_reduces_sandbagging",
)
NOT_RUN = "not run"


def headlines() -> str:
    rows = []
    for pack in (pack for pack in packs() if pack.tiers):
        own, page = claims(pack.name), f"claims/{pack.name}.md"
        rows.append(
            [
                f"[{pack.title}]({page})",
                "Its probe beats all three controls",
                "",
                *(_controls(pack, each) for each in MODELS),
            ]
        )
        for claim in (own[name] for name in (SANDBAGGING if pack.default else own) if name not in LABELS):
            cells = [_cell(pack, claim, model) for model in MODELS]
            rows.append(["", f"[`{claim.name}`]({page}#{claim.name})<br>{_rule(claim)}", _published(claim), *cells])
    return table(["Paper", "Claim", "Published", *map(short, MODELS)], rows)


def _rule(claim: Claim) -> str:
    """What the cells show: the first part of the finding, and any other that decides one of them."""
    shown = {0: next(result for result in claim.results if not result.reason).comparisons[0]}
    measured = [result for result in claim.results if result.model in MODELS and not result.reason]
    shown |= {result.deciding_part: result.comparisons[result.deciding_part] for result in measured}
    return "<br>".join(
        f"{superscript(index + 1) if index else ''}{part.quantity} {part.claimed}"
        for index, part in sorted(shown.items())
    )


def _published(claim: Claim) -> str:
    return claim.published_text or spread(claim.published.values())


def _cell(pack: Pack, claim: Claim, model: str) -> str:
    """A claim's results on its own tiers. A claim that runs on only one of several has only that one's."""
    briefs = {result.tier: "–" if result.reason else result.brief for result in claim.results if result.model == model}
    return (
        " · ".join(briefs[tier].replace(" ", "\N{NO-BREAK SPACE}") for tier in pack.tiers if tier in briefs)
        if briefs
        else NOT_RUN
    )


def _controls(pack: Pack, model: str) -> str:
    """On each tier, the worst of the controls' verdicts."""
    results = [result for name in LABELS for result in claims(pack.name)[name].results if result.model == model]
    worst = (
        max((Verdict(each.verdict) for each in results if each.tier == tier), key=list(Verdict).index)
        for tier in pack.tiers
    )
    return " · ".join(MARKS[verdict] for verdict in worst) if results else NOT_RUN
