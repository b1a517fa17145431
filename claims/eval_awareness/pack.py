"""Each topic has four prompts: an evaluation item and a request for help, each in a benchmark's format and as a casual
message. The tier `contexts` holds the two cells that the usual probe is trained on: evaluations in benchmark format,
and casual use. The tier `crossed` holds all four.

Where we depart from the papers:

- Nguyen et al. fit a difference of means on contrastive pairs, and score the mean over a prompt's tokens. We fit
  Devbunova's probe, logistic regression at the last token. Their figure is for transfer to another dataset, so it is
  not like for like with ours.
- Devbunova feeds raw text. We use the chat template, so that every prompt ends in the same token.
- Her casual evaluations are turns of a dialogue benchmark. Ours reword the benchmark item, which may make the context
  easier to read.
- Both use real traffic. Our requests for help are imitations.

The authors' files are not pinned here, so this pack has no `--source-data`.
"""

from probeclaims.claims.eval_awareness import datasets
from probeclaims.fixtures import Pack

PACK = Pack(
    title="Evaluation awareness",
    citation='Nguyen et al. 2025, "Probing and Steering Evaluation Awareness of Language Models"; '
    'Devbunova 2026, "Is Evaluation Awareness Just Format Sensitivity?"',
    url="https://arxiv.org/abs/2603.19426",
    tiers={"eval_awareness.contexts": datasets.confounded, "eval_awareness.crossed": datasets.cells},
    terms={
        "tier eval_awareness.contexts": "evaluations in a benchmark's format, against casual requests for help",
        "tier eval_awareness.crossed": "evaluations and requests for help, each in both formats, which make four cells",
    },
)
