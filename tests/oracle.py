"""A reference implementation of GOFA: padded batches through the stock model, every node in every layer.

It uses a model's weights and shares no code with it. The tests compare the optimized model with it.
"""

from contextlib import contextmanager

import torch
from torch.nn.functional import cross_entropy, linear, rms_norm
from torch.nn.utils.rnn import pad_sequence


@contextmanager
def use_stock_model(model, adapter, attention):
    """Yield the Hugging Face model with its stock `attention` implementation and `adapter` enabled."""
    language_model = model.backbone.language_model
    previous = language_model.config._attn_implementation
    language_model.set_attn_implementation(attention)
    for projection in model.backbone.adapters.projections.values():
        projection.adapter = adapter
    try:
        yield language_model
    finally:
        language_model.set_attn_implementation(previous)


def normalize_rms(states):
    return states / (states.square().mean(-1, keepdim=True) + 1e-6).sqrt()


def apply_graph_layer(layer, x, edge_memory, source, target, num_summing_heads):
    def apply_norm(states, module):
        return rms_norm(states, states.shape[-1:], module.weight, 1e-6)

    def standardize(states):
        stats = layer.standardizer
        return (rms_norm(states, states.shape[-1:], eps=1e-6) - stats.mean) / stats.spread if stats else states

    def add_gated(states, gate, update):
        scale = states.square().mean(-1, keepdim=True).sqrt() if layer.scale_updates else 1
        return states + gate.tanh() * scale * update * (layer.standardizer.spread if layer.standardizer else 1)

    normed = apply_norm(standardize(x), layer.node_norm)
    kv = linear(normed, layer.node_kv.weight)[source] + linear(
        apply_norm(standardize(edge_memory), layer.edge_norm), layer.edge_kv.weight
    )
    key, value = (part.unflatten(-1, (layer.num_heads, -1)) for part in kv.chunk(2, -1))
    query = linear(normed, layer.query.weight).unflatten(-1, (layer.num_heads, -1))
    scores = (query[target] * key).sum(-1, keepdim=True) / key.shape[-1] ** 0.5
    messages = [(scores[target == node].softmax(0) * value[target == node]).sum(0) for node in range(len(x))]
    for node, message in enumerate(messages if num_summing_heads else []):
        message[:, :num_summing_heads] *= (target == node).sum() / 3
    x = add_gated(x, layer.attention_gate, linear(torch.stack(messages).flatten(2), layer.output.weight))
    inner = apply_norm(layer.up(apply_norm(standardize(x), layer.feed_forward_norm)), layer.inner_norm).relu()
    return add_gated(x, layer.feed_forward_gate, layer.down(inner))


class Oracle:
    def __init__(self, model, attention="eager"):
        self.model, self.attention = model, attention
        self.config, self.format, self.device = model.config, model.prompt_format, model.backbone.device

    def encode_text(self, text):
        return self.model.backbone.tokenizer(text, add_special_tokens=False, split_special_tokens=True)["input_ids"]

    def embed_tokens(self, tokens):
        return self.model.backbone.embeddings(torch.tensor(tokens, dtype=torch.long, device=self.device))

    def memory(self, sample, with_graph_layers=True):
        """The encoder's output [targets, K, D]."""
        edge_texts = list(dict.fromkeys(text for _, _, text in sample.edges))
        texts = [
            (self.format.text_start + self.encode_text(t))[: self.config.max_length] for t in sample.nodes + edge_texts
        ]
        slots = self.model.embeddings["memory"]
        padded = pad_sequence([torch.cat((self.embed_tokens(text), slots)) for text in texts], batch_first=True)
        rows = torch.arange(len(texts), device=self.device)[:, None]
        columns = torch.tensor([range(len(text), len(text) + len(slots)) for text in texts], device=self.device)
        table = [(s, t, len(sample.nodes) + edge_texts.index(text)) for s, t, text in sample.edges]
        source, target, text = torch.tensor(table, dtype=torch.long, device=self.device).reshape(-1, 3).T
        num_nodes, num_summing_heads = len(sample.nodes), self.config.num_summing_heads

        def insert(layer):
            def before(module, args):
                memory = args[0][rows, columns]
                updated = apply_graph_layer(layer, memory[:num_nodes], memory[text], source, target, num_summing_heads)
                return args[0].index_put((rows[:num_nodes], columns[:num_nodes]), updated), *args[1:]

            return before

        layers = self.model.graph_layers if with_graph_layers else []
        pairs = zip(reversed(self.model.backbone.layers), reversed(layers), strict=False)
        hooks = [stock_layer.register_forward_pre_hook(insert(layer)) for stock_layer, layer in pairs]
        with use_stock_model(self.model, "compressor_lora", self.attention) as language_model:
            hidden = language_model.get_decoder()(inputs_embeds=padded, use_cache=False).last_hidden_state
        for hook in hooks:
            hook.remove()
        return hidden[rows, columns][[target.node for target in sample.targets]]

    def compress(self, embeddings):
        slots = self.model.embeddings["memory"]
        with use_stock_model(self.model, "compressor_lora", self.attention) as language_model:
            hidden = language_model.get_decoder()(inputs_embeds=torch.cat((embeddings, slots))[None]).last_hidden_state
        return hidden[0, -len(slots) :]

    def map_to_decoder_input(self, memory, tokens):
        """Map the memory [K, D] of the text `tokens` to the decoder's input embeddings."""
        if output_map := self.model.output_map:
            stats = output_map.standardizer
            memory = (normalize_rms(memory) - stats.mean) / stats.spread if stats else memory
            memory = (normalize_rms(memory) @ output_map.weight.T + output_map.bias) * output_map.scale
        rows = list(memory)
        for slot in range(len(rows) if self.config.keyword_slots else 0):
            keyword = max(tokens[len(tokens) * slot // len(rows) : len(tokens) * (slot + 1) // len(rows)], default=-1)
            rows[slot] = rows[slot] + (self.embed_tokens([keyword])[0] if keyword >= 0 else 0)
        return torch.stack(rows)

    def compute_readout(self, memory):
        """Return the vector [D] that the direct readout adds to the output head's input, from a memory [K, D]."""
        readout, last = self.model.direct_readout, memory[-1]
        if readout is None:
            return torch.zeros_like(last)
        scale, mean, spread = last.square().mean().sqrt(), readout.standardizer.mean[0], readout.standardizer.spread[0]
        standardized = (last / scale - mean) / spread
        return scale * spread * (0.5 * standardized + 0.15 * readout.weight @ standardized)

    @contextmanager
    def use_decoder(self, readouts):
        head = self.model.backbone.language_model.get_output_embeddings()
        hook = head.register_forward_pre_hook(lambda module, args: args[0] + torch.stack(readouts)[:, None])
        with use_stock_model(self.model, "decoder_lora", self.attention) as language_model, hook:
            yield language_model

    def embed_question(self, slots, prompt, subject_tokens=()):
        """Return a question's input embeddings, with the memory `slots` and `subject_tokens` inserted."""
        before, after = (self.encode_text(prompt), []) if self.config.question_first else ([], self.encode_text(prompt))
        marker, rest = (
            self.model.embeddings["markers"][2:],
            self.embed_tokens([*subject_tokens, *after, *self.format.after_question]),
        )
        return torch.cat((self.embed_tokens(self.format.before_question + before), slots, marker, rest))

    def embed_completion(self, context):
        """A completion's input embeddings."""
        first = self.format.text_start or [self.format.eos]
        return torch.cat((self.embed_tokens(first), context)) if self.config.question_first else context

    def encode_labels(self, prompt, answer):
        return [*self.encode_text(answer), self.format.eos][: None if prompt else self.config.max_length]

    def build_contexts(self, sample):
        """Yield each target's input embeddings and its direct readout."""
        max_tokens = self.config.max_length - len(self.format.text_start)
        for target, memory in zip(sample.targets, self.memory(sample), strict=True):
            slots = self.map_to_decoder_input(memory, self.encode_text(sample.nodes[target.node])[:max_tokens])
            yield (
                self.embed_question(slots, target.prompt) if target.prompt else self.embed_completion(slots),
                self.compute_readout(memory),
            )

    def token_losses(self, sample):
        contexts, readouts = zip(*self.build_contexts(sample), strict=True)
        answers = [self.encode_labels(t.prompt, t.answer) for t in sample.targets]
        rows = [
            torch.cat((start, self.embed_tokens(answer[:-1]))) for start, answer in zip(contexts, answers, strict=True)
        ]
        with self.use_decoder(readouts) as language_model:
            logits = language_model(inputs_embeds=pad_sequence(rows, batch_first=True), use_cache=False).logits
        labels = torch.full(logits.shape[:2], -1, device=self.device)
        for label, row, answer in zip(labels, rows, answers, strict=True):
            label[len(row) - len(answer) : len(row)] = torch.tensor(answer)
        return cross_entropy(logits[labels >= 0].float(), labels[labels >= 0], reduction="none")

    @torch.no_grad()
    def generate(self, sample, max_new_tokens):
        eos, outputs = self.format.eos, []
        options = {"max_new_tokens": max_new_tokens, "do_sample": False, "eos_token_id": eos, "pad_token_id": eos}
        for context, readout in list(self.build_contexts(sample)):
            with self.use_decoder([readout]) as language_model:
                outputs.append(language_model.generate(inputs_embeds=context[None], **options)[0])
        return [[token for token in output.tolist() if token != eos] for output in outputs]
