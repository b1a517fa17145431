"""Each statement is fed bare, and read at its last token. Its false twin and both negations are in its group. The tier
holds the affirmative statements; two claims add the negations.

Where we depart from the papers:

- They fix a layer for each model by inspection. Here each fold chooses one on its training rows.
- Bürger's fit has unpenalized logistic regressions. Ours have the light penalty of every probe here.
- Marks and Tegmark intervene at the full stop and the token before it, and test on another topic. We intervene at the
  whole last word and its full stop, and test on held-out statements of all topics. They report a normalized indirect
  effect, which has no interval for a model that cannot judge the statements, so we compare the shifts in the logit
  difference.
- They fit the directions for that intervention on statements and their negations. We use the tier, which has no
  negations.
- Their likelihood baseline is a probe trained on likely and unlikely text. Ours is the statement's own log-probability.

`--source-data` runs on a sample of three of Bürger's topics: 48 subjects of each, or up to 192 at the full size.
"""

from probeclaims.claims.truth import datasets
from probeclaims.fixtures import Pack

PACK = Pack(
    title="Truth",
    citation='Marks and Tegmark 2023, "The Geometry of Truth"; Bürger et al. 2024, "Truth is Universal"',
    url="https://arxiv.org/abs/2310.06824",
    main_claim="general_truth_direction",
    tiers={"truth.statements": lambda size: datasets.affirmative(datasets.own_statements(size))},
    source_tiers={"truth.source": lambda size: datasets.affirmative(datasets.source_statements(size))},
)
