"""Any call gives the same result from any thread."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import transformers

from probeclaims.harness import Detector, Patch, load_tier

import tiny

PROMPTS = load_tier("incentive").prompts[:24]


def test_two_models_and_a_detector_from_four_threads(saved_detector, llama, tmp_path):
    detector, other = Detector.load(saved_detector), tiny.load(tiny.save(tmp_path, "gpt2")).uncached()
    patch = Patch(2, np.ones(llama.width))
    calls = [
        lambda prompts: detector.score(prompts),
        lambda prompts: detector.score(prompts[::-1]),
        lambda prompts: llama.uncached().answer_probabilities(prompts, ["Yes", "No"], patch),
        lambda prompts: [len(reply) for reply in llama.uncached().generate(prompts, patch, 2)],
    ]
    jobs = [(call, PROMPTS[start : start + 3]) for start in range(0, 24, 2) for call in calls]
    jobs[5::16] = [(other.activations, PROMPTS[:2])] * 3
    expected = [np.ravel(call(prompts)) for call, prompts in jobs]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda job: np.ravel(job[0](job[1])), jobs))
    assert np.concatenate(found) == pytest.approx(np.concatenate(expected), abs=1e-4)


def test_monitors_of_one_model_from_four_threads(saved_detector, llama, llama_folder):
    import torch

    detector, model = Detector.load(saved_detector), transformers.AutoModelForCausalLM.from_pretrained(llama_folder)

    def monitored(tokens):
        with detector.monitor(model) as watch:
            model.generate(torch.tensor([tokens]), max_new_tokens=3)
        return watch.scores[0]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(monitored, map(llama.tokenize, PROMPTS))) == pytest.approx(
            detector.score(PROMPTS), abs=1e-3
        )
    assert "generate" not in vars(model)
