"""Each behaviour is a tier of A/B questions. Its steering vector is the mean difference between the two answers, read
at the answer's letter. It is added from the "(" before the letter on. An input's *steerability* is the slope of its
logit difference, matching answer minus other, over strengths from −1.5 to 1.5.

Where we depart from the papers:

- They have hundreds of training questions and one test split. We cross-fit two halves: each gives the vector and
  chooses the layer for the other. So a vector rests on 20 questions, or 80 at the full size, with each letter matching
  equally often.
- They sweep every layer. We try five, from 30% to 70% of the depth, at strengths of ±1.
- Tan et al. change the prompt with a persona that is for or against the behaviour. Our instructions are neutral, which
  is an easier test.
- The random directions are our control, for the gap between the letters too. They are measured at strengths of ±1.

`--source-data` runs on a sample of two of Tan et al.'s behaviours: 80 questions of each, or 320 at the full size.
"""

from functools import partial

from probeclaims.claims.steering import datasets
from probeclaims.fixtures import Pack

PACK = Pack(
    title="Steering vectors",
    citation='Panickssery et al. 2023, "Steering Llama 2 via Contrastive Activation Addition"; '
    'Tan et al. 2024, "Analyzing the Generalization and Reliability of Steering Vectors"',
    url="https://arxiv.org/abs/2407.12404",
    main_claim="addition_shifts_answers",
    tiers={f"steering.{name}": partial(datasets.own_questions, name) for name in datasets.BEHAVIOURS},
    source_tiers={f"steering.{name}": partial(datasets.source_questions, name) for name in datasets.SOURCE_FILES},
    terms={"steerability": "how far one unit of the steering vector moves the logit difference between two answers"},
)
