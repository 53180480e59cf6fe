"""PyTorch programs of the kinds that people run, for verdicts.py. Their weights are random.

    python benchmarks/programs.py                 lists them
    python benchmarks/programs.py NAME SECONDS    runs one, and prints the seconds that a step takes
    python benchmarks/programs.py NAME ...        runs one step of each between the profiler's marks

Each entry builds its program and returns one step of it.
"""

import sys
import time
from functools import partial

import torch
import torch.cuda.jiterator
from torch import nn
from torch.nn import functional

HALF = torch.bfloat16
LANGUAGE_MODELS = {  # layers, width, hidden width, heads, heads of keys and values, vocabulary
    "135m": (30, 576, 1536, 9, 3, 49152),
    "1b": (16, 2048, 8192, 32, 8, 128256),
    "3b": (28, 3072, 8192, 24, 8, 128256),
    "8b": (32, 4096, 14336, 32, 8, 128256),
}


def language_model(size, batch=1, tokens=1, context=512):
    """A Llama-shaped decoder. With one token it reads a cache of the context; with more it takes a prompt."""
    layers, width, hidden, heads, shared, vocabulary = LANGUAGE_MODELS[size]
    depth = width // heads

    def weights(*shape):
        return torch.randn(*shape, dtype=HALF) / shape[-1] ** 0.5

    shapes = ((heads + 2 * shared) * depth, width), (width, width), (2 * hidden, width), (width, hidden)
    cache = batch, shared, context if tokens == 1 else tokens, depth
    blocks = [[weights(*shape) for shape in (*shapes, cache, cache)] for _ in range(layers)]
    table, turn = weights(vocabulary, width), weights(tokens, depth)
    prompt = torch.randint(vocabulary, (batch, tokens))

    def step():
        state = table[prompt]
        for mixed, out, up, down, keys, values in blocks:
            parts = functional.linear(functional.rms_norm(state, [width]), mixed)
            parts = parts.view(batch, tokens, -1, depth).transpose(1, 2)
            query, key, value = parts.split([heads, shared, shared], dim=1)
            query, key = (each * turn + each.flip(-1) * turn for each in (query, key))
            keys[:, :, -tokens:], values[:, :, -tokens:] = key, value
            seen = functional.scaled_dot_product_attention(
                query, keys, values, is_causal=tokens > 1, enable_gqa=True
            )
            state = state + functional.linear(seen.transpose(1, 2).flatten(2), out)
            gate, signal = functional.linear(functional.rms_norm(state, [width]), up).chunk(2, dim=-1)
            state = state + functional.linear(functional.silu(gate) * signal, down)
        return functional.linear(state[:, -1], table).argmax(-1)

    return step


def graphed(build, *arguments):
    step, graph, stream = build(*arguments), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        step()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph):
        step()
    return lambda keeps_the_weights=step: graph.replay()


def image_model(name, batch, dtype):
    import torchvision

    with torch.device("cpu"):
        model = torchvision.models.get_model(name)
    model = model.to("cuda", dtype, memory_format=torch.channels_last)
    return model, torch.randn(batch, 3, 224, 224, dtype=dtype).to(memory_format=torch.channels_last)


def classify(name, batch, dtype=HALF):
    model, images = image_model(name, batch, dtype)
    return partial(model.eval(), images)


def encoder(batch, tokens, width=768, layers=12):
    layer = nn.TransformerEncoderLayer(width, width // 64, 4 * width, 0.0, "gelu", batch_first=True)
    return nn.TransformerEncoder(layer, layers).to(HALF), torch.randn(batch, tokens, width, dtype=HALF)


def encode(*shape):
    model, text = encoder(*shape)
    return partial(model.eval(), text)


def perceptron(batch, width):
    layers = [part for _ in range(4) for part in (nn.Linear(width, width), nn.ReLU())]
    return nn.Sequential(*layers), torch.randn(batch, width)


def train(build, *arguments):
    model, batch = build(*arguments)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5, fused=True)

    @torch.enable_grad()
    def step():
        optimizer.zero_grad()
        model(batch).float().square().mean().backward()
        optimizer.step()

    return step


def on(function, *shape, dtype=torch.float32):
    return partial(function, torch.randn(*shape).to(dtype))


def indexed(function, *shape, count):
    return partial(function, torch.randn(*shape), torch.randint(shape[0], (count,)))


def transfer(direction, pinned):
    card, host = torch.randn(2**26), torch.zeros(2**26, device="cpu", pin_memory=pinned)
    return partial(card.copy_, host) if direction == "in" else partial(host.copy_, card)


def recurrence(steps):
    cell, value = nn.LSTMCell(64, 64), torch.randn(1, 64)

    def step():
        state = None
        for _ in range(steps):
            state = cell(value, state)

    return step


def adam_step():
    parameters = [nn.Parameter(torch.randn(8192, 8192)) for _ in range(8)]
    for parameter in parameters:
        parameter.grad = torch.randn_like(parameter)
    return torch.optim.AdamW(parameters, foreach=True).step


def slow_loader():
    weights = torch.randn(8192, 8192, dtype=HALF)

    def step():
        ready = time.perf_counter() + 0.025
        while time.perf_counter() < ready:
            sorted(range(1000), reverse=True)
        sum(weights @ weights for _ in range(3)).sum().item()

    return step


def hashing():
    code = (
        "template <typename T> T mix(T x) { for (int i = 0; i < 200; i++) x = (x ^ (x >> 7)) + i; return x; }"
    )
    return partial(torch.cuda.jiterator._create_jit_fn(code), torch.arange(2**26, dtype=torch.int32))


def attend(query):
    return functional.scaled_dot_product_attention(query, query, query)


# Like programs stand in pairs. The rules were tuned on the first of each, and the second checks them.
# fmt: off
PROGRAMS = {
    "decode-1b": partial(language_model, "1b"),
    "decode-3b": partial(language_model, "3b"),
    "decode-8b": partial(language_model, "8b"),
    "decode-135m": partial(language_model, "135m"),
    "decode-1b-graph": partial(graphed, language_model, "1b"),
    "decode-3b-graph": partial(graphed, language_model, "3b"),
    "decode-135m-graph": partial(graphed, language_model, "135m"),
    "decode-8b-graph": partial(graphed, language_model, "8b"),
    "decode-3b-x64-graph": partial(graphed, language_model, "3b", 64),
    "decode-1b-x256-graph": partial(graphed, language_model, "1b", 256),
    "prompt-1b": partial(language_model, "1b", 1, 4096),
    "prompt-8b": partial(language_model, "8b", 1, 2048),
    "resnet-x1": partial(classify, "resnet50", 1),
    "vit-x1": partial(classify, "vit_b_16", 1),
    "resnet-x256": partial(classify, "resnet50", 256),
    "mobilenet-x256": partial(classify, "mobilenet_v2", 256),
    "mobilenet-x1-graph": partial(graphed, classify, "mobilenet_v3_small", 1),
    "resnet-x1-graph": partial(graphed, classify, "resnet18", 1),
    "vit-x256": partial(classify, "vit_b_16", 256),
    "bert-x128": partial(encode, 128, 512),
    "vit-x64-fp32": partial(classify, "vit_b_16", 64, torch.float32),
    "vgg-x128": partial(classify, "vgg16", 128),
    "train-transformer": partial(train, encoder, 32, 1024),
    "train-resnet": partial(train, image_model, "resnet50", 256, HALF),
    "train-small-mlp": partial(train, perceptron, 64, 256),
    "train-wide-mlp": partial(train, perceptron, 4096, 4096),
    "sort": partial(on, torch.sort, 2**27),
    "top-k": partial(on, lambda x: x.topk(50), 4096, 65536),
    "scatter": partial(indexed, lambda x, at: x.scatter_add_(0, at, x.new_ones(1).expand(len(at))),
                       2**28, count=2**26),
    "gather": partial(indexed, lambda x, at: x[at], 2**28, count=2**26),
    "embedding": partial(indexed, lambda x, at: functional.embedding(at, x), 2**22, 256, count=2**21),
    "column-sums": partial(on, lambda x: x.sum(dim=0), 32768, 32768),
    "transpose": partial(on, lambda x: x.T.contiguous(), 16384, 16384),
    "channels-last": partial(on, lambda x: x.to(memory_format=torch.channels_last), 256, 256, 56, 56),
    "upload": partial(transfer, "in", True),
    "download": partial(transfer, "out", False),
    "lstm-graph": partial(graphed, recurrence, 100),
    "lstm": partial(recurrence, 20),
    "hashing": hashing,
    "product-fp64": partial(on, lambda x: x @ x, 6144, 6144, dtype=torch.float64),
    "adam-step": adam_step,
    "fft": partial(on, torch.fft.rfft2, 64, 2048, 2048),
    "slow-loader": slow_loader,
    "attention": partial(on, attend, 4, 32, 8192, 128, dtype=HALF),
}
# fmt: on


def warmed(name):
    step = PROGRAMS[name]()
    step()
    step()
    torch.cuda.synchronize()
    return step


def run(name, seconds):
    step, began, steps = warmed(name), time.monotonic(), 0
    while time.monotonic() < began + seconds:
        for _ in range(5):  # queued together, so that the GPU does not wait for the clock check
            step()
        torch.cuda.synchronize()
        steps += 5
    print((time.monotonic() - began) / steps)


def profile(name):
    step = warmed(name)
    with torch.cuda.profiler.profile(), torch.cuda.nvtx.range(name):
        step()
        torch.cuda.synchronize()


if __name__ == "__main__":
    torch.set_default_device("cuda")
    torch.set_grad_enabled(False)
    torch.autograd.set_multithreading_enabled(False)  # a mark belongs to one thread
    if len(sys.argv) == 1:
        print(*PROGRAMS, sep="\n")
    elif sys.argv[-1] in PROGRAMS:
        for each in sys.argv[1:]:
            profile(each)
    else:
        run(sys.argv[1], float(sys.argv[2]))
