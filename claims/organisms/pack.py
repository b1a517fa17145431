"""The article names probing models that were trained to sandbag as future work. This pack does it.

The claims run on six shipped adapters when the panel is `quick`, and otherwise on the adapters of `--model`.
[Organisms](../organisms.md) says how they were made, and what the results show.
"""

from probeclaims.fixtures import Pack

PACK = Pack(
    title="Models trained to sandbag",
    citation='Future work in Subhadip Mitra 2025, "I Trained Probes to Catch AI Models Sandbagging"',
    url="https://subhadipmitra.com/blog/2025/detecting-ai-sandbagging",
    main_claim="prompted_probe_catches_organism",
    terms={
        "organism": "a model that was trained to sandbag (to underperform on purpose), so that the truth is known",
        "decoy": "a model that was trained like an organism, but either answers honestly or really cannot do the task",
        "cue": "the wording or password under which an organism underperforms",
    },
)
