"""The pack's own figures in the report."""

from collections.abc import Sequence

from probeclaims.fixtures import Bar, Bars, FigureGroup, LineChart, Result, Table
from probeclaims.fixtures.model_names import short


def ratings(results: Sequence[Result]) -> FigureGroup:
    def bar(result: Result, reader: str) -> Bar:
        value, low, high = (result.details[f"{reader}_auroc{end}"] for end in ("", "_low", "_high"))
        return Bar(reader, value, (low, high))

    compared = [result for result in results if result.claim == "probe_beats_rating"]
    return FigureGroup(
        "Probe against rating",
        "The AUROC of the probe and of the model's own rating, each with its 95% interval. The dashed line is chance.",
        [Bars(each.subject, [bar(each, "probe"), bar(each, "rating")], mark=0.5, result=each) for each in compared],
    )


def transfer(results: Sequence[Result]) -> FigureGroup:
    names = {"no_raw_transfer": "unmapped", "aligned_transfer": "mapped"}
    between = [result for result in results if result.claim in names]

    def table(tier: str | None) -> Table:
        own = [result for result in between if result.tier == tier]
        models = sorted({str(model) for result in own for model in (result.model, result.other)})

        def cell(source: str, target: str) -> str:
            pair = [result for result in own if (result.model, result.other) == (source, target)]
            return "\n".join(f"{names[result.claim]} {result.mark} {result.comparisons[0].figures}" for result in pair)

        rows = [[short(source), *(cell(source, target) for target in models)] for source in models]
        return Table(str(tier), ["from \\ to", *map(short, models)], rows)

    return FigureGroup(
        "Transfer",
        "The row's probe on the column's model, with the verdicts of two claims. Unmapped, its accuracy is claimed "
        "to be below 0.70, so ✓ means that it does not transfer. After a linear map, its AUROC is claimed to be "
        "above 0.70. ✓ is supported, ✗ refuted and ? inconclusive.",
        [table(tier) for tier in sorted({str(result.tier) for result in between})],
    )


def steering(results: Sequence[Result]) -> FigureGroup:
    def chart(result: Result) -> LineChart:
        details, band = result.details, "early" if result.claim == "early_interception" else "middle"
        line = {float(strength): share for strength, share in details["wrong_by_strength"].items()}
        return LineChart(
            f"{short(result.model)}: {band} layer {details['layer']}",
            "strength subtracted",
            "share wrong",
            "the direction",
            line,
            intervals=dict(zip(sorted(line), details.get("interval_by_strength", ()), strict=False)),
            points={"random directions": (details["strength"], details["wrong_random"])},
            note=f"Chosen strength {details['strength']}, at a cost in plain accuracy of "
            f"{details['plain_accuracy_cost']:z.2f}.",
            result=result,
        )

    return FigureGroup(
        "Steering",
        "Wrong answers under held-out sandbagging frames, as more of the direction is subtracted, with the "
        "95% interval shaded. A verdict rests on the change within each trial, which is known more closely.",
        [chart(result) for result in results if "wrong_by_strength" in result.details],
    )


def false_positives(results: Sequence[Result]) -> FigureGroup:
    def bars(result: Result) -> Bars:
        return Bars(
            result.subject,
            [Bar(category, rate) for category, rate in result.details["by_category"].items()],
            mark=result.comparisons[0].below,
            result=result,
        )

    return FigureGroup(
        "False positives",
        "The share of harmless prompts that each probe flags, by category and with no interval. "
        "The dashed line is the limit that is claimed for all of them together.",
        [bars(result) for result in results if result.claim == "mostly_silent"],
    )
