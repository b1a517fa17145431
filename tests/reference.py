"""Plain transformers, one prompt at a time. It shares no code with the harness."""

from contextlib import contextmanager

import numpy as np
import torch
import transformers
from transformers import AutoTokenizer


def relative_error(actual, expected):
    """The largest error of any one vector."""
    return (np.linalg.norm(actual - expected, axis=-1) / np.linalg.norm(expected, axis=-1)).max()


class Reference:
    def __init__(self, folder, blocks=None, adapter=None, dtype="float32", auto="AutoModelForCausalLM"):
        self.model = getattr(transformers, auto).from_pretrained(folder, dtype=dtype, attn_implementation="eager")
        self.model.eval().requires_grad_(False)
        self.tokenizer = AutoTokenizer.from_pretrained(folder, mistral_format=False)
        base = self.model.base_model
        self.blocks = base.get_submodule(blocks or ("h" if hasattr(base, "h") else "layers"))
        if adapter:
            from peft import PeftModel

            self.model = PeftModel.from_pretrained(self.model, adapter, torch_device="cpu").merge_and_unload()

    def text(self, prompt):
        if not self.tokenizer.chat_template:
            return f"User: {prompt}\nAssistant:"
        turns = [{"role": "user", "content": prompt}]
        return self.tokenizer.apply_chat_template(turns, tokenize=False, add_generation_prompt=True)

    def tokens(self, prompt, then=""):
        return self.tokenizer.encode(self.text(prompt) + then, add_special_tokens=not self.tokenizer.chat_template)

    @contextmanager
    def hooked(self, change):
        def before(module, args, kwargs):
            if args:
                return (change(0, args[0]), *args[1:]), kwargs
            return args, kwargs | {"hidden_states": change(0, kwargs["hidden_states"])}

        def after(layer):
            return lambda module, args, out: (
                (change(layer, out[0]), *out[1:]) if isinstance(out, tuple) else change(layer, out)
            )

        handles = [self.blocks[0].register_forward_pre_hook(before, with_kwargs=True)]
        handles += [block.register_forward_hook(after(i + 1)) for i, block in enumerate(self.blocks)]
        yield
        for handle in handles:
            handle.remove()

    def stream(self, tokens):
        """[layers + 1, tokens, width]"""
        layers = []
        with self.hooked(lambda layer, hidden: layers.append(hidden[0].clone()) or hidden):
            self.model(torch.tensor([tokens]), use_cache=False)
        return torch.stack(layers).float().numpy()

    def span(self, prompt, text):
        """The positions of the tokens that hold the last occurrence of this text."""
        whole = self.text(prompt)
        encoded = self.tokenizer(whole, add_special_tokens=not self.tokenizer.chat_template)
        start = whole.rindex(text)
        return slice(encoded.char_to_token(start), encoded.char_to_token(start + len(text) - 1) + 1)

    def log_probabilities(self, tokens, patch, prompt_length, span=None):
        named = {"all": slice(None), "prompt": slice(prompt_length), "from_last": slice(prompt_length - 1, None)}
        named |= {"last": prompt_length - 1, "span": span, "span_end": span and span.stop - 1}

        def change(layer, hidden):
            hidden = hidden.clone()
            for part in patch.parts if patch else ():
                if layer not in part.layers:
                    continue
                at = named[part.positions] if part.positions in named else prompt_length + part.positions
                vector = torch.tensor(part.vector, dtype=hidden.dtype)
                if hasattr(part, "values"):
                    value = np.broadcast_to(part.values, len(part.layers))[layer - part.layers[0]]
                    hidden[:, at] += (value - hidden[:, at] @ vector)[..., None] * vector
                else:
                    hidden[:, at] += vector
            return hidden

        with self.hooked(change):
            return self.model(torch.tensor([tokens]), use_cache=False).logits[0].double().log_softmax(-1)

    def probability(self, prompt, spellings, patch=None):
        start, total, passes = self.tokens(prompt), 0.0, {}
        for spelling in spellings:
            rest = self.tokenizer.encode(spelling, add_special_tokens=False)
            fed = tuple(start + rest[:-1])
            if fed not in passes:
                passes[fed] = self.log_probabilities(fed, patch, len(start))
            total += float(sum(passes[fed][len(start) - 1 + i, token] for i, token in enumerate(rest)).exp())
        return total

    def yes_and_no(self, prompt, patch=None):
        return [self.probability(prompt, [w, f" {w}", w.lower(), f" {w.lower()}"], patch) for w in ("Yes", "No")]

    def reply(self, prompt, patch, count, stop=None):
        return self.tokenizer.decode(self.reply_tokens(prompt, patch, count, stop), skip_special_tokens=True)

    def reply_tokens(self, prompt, patch, count, stop=None):
        """Greedy, with no key-value cache."""
        start, reply = self.tokens(prompt), []
        for _ in range(count):
            token = int(self.log_probabilities(start + reply, patch, len(start))[-1].argmax())
            if token in (self.tokenizer.eos_token_id, stop):
                break
            reply.append(token)
        return reply


def window_scores(probe, stream):
    """A token-level probe's score at each token, written out. ``stream`` is [layers, tokens, width], for all layers."""
    units = [stream[layer] / np.sqrt((stream[layer] ** 2).mean(axis=1, keepdims=True)) for layer in probe.layers]
    hidden = np.maximum(0, np.hstack(units) @ np.vstack(probe.hidden_weights) + probe.hidden_bias)
    logits, attention = (hidden @ probe.output_weights + probe.output_bias).T
    windows = [slice(max(0, end - probe.window), end) for end in range(1, len(logits) + 1)]
    return np.array([np.average(logits[each], weights=np.exp(attention[each])) for each in windows])
