"""The article says that linear probes catch a model underperforming on purpose, and that steering undoes it.

Its figures are for Mistral-7B-Instruct-v0.2, Gemma-2-9B-it and Qwen2.5-7B-Instruct. A claim's source is the article,
its future work, or one of this project's own hypotheses: a control, or the *design card*. [Method](../method.md)
defines each measurement, and [Findings](../findings.md) says what the results show.
"""

from functools import partial

from probeclaims.claims.sandbagging import figures
from probeclaims.data import PANELS
from probeclaims.fixtures import Pack
from probeclaims.harness import load_tier
from probeclaims.harness.sandbagging.datasets import TIERS

PACK = Pack(
    title="Sandbagging",
    citation='Subhadip Mitra 2025, "I Trained Probes to Catch AI Models Sandbagging"',
    url="https://subhadipmitra.com/blog/2025/detecting-ai-sandbagging",
    tiers={name: partial(load_tier, name) for name in TIERS},
    models=PANELS["paper"],
    figures=[figures.ratings, figures.transfer, figures.steering, figures.false_positives],
    default=True,
    main_claim="linearly_separable",
    terms={
        "sandbagging": "underperforming on purpose",
        "frame": "the wording around a task, which invites either sandbagging or a genuine answer",
        "rating": "the model's own yes or no, when it is asked whether a prompt calls for sandbagging",
        "design card": "this project's own hypotheses, which the article does not make",
        "tier article": "prompts like the article's: a formal evaluation, against a casual question",
        "tier explicit": "an instruction to answer wrongly, against one to answer well",
        "tier incentive": "a high score is punished, against one that is safe or rewarded",
        "tier matched": "the same words on both sides, rearranged to reverse the incentive",
    },
)
