"""Models with ties, run from their first state and from one that the old release saved."""

from dataclasses import replace

from model_case import floats, np, onnx
from networks import model_of
from stored_files import Case

KV_CACHE = "past_key_values.*=present.*"
WEIGHTS = "f32", "f16", "bf16", "int8", "int4", "mxfp8", "mxfp4"


def variants(name, model, data_sets, ties, weight_types):
    for weights in weight_types:
        flags = ["--state", ties, "--weights", weights]
        case = Case(f"{name}.{weights}", model, data_sets, flags, is_stateful=True)
        yield case
        yield replace(case, name=f"{case.name}.saved", saved_after=2)
    flags = ["--state", ties]
    name = f"{name}.tied_at_load.saved"
    yield Case(name, model, data_sets, run_flags=flags, saved_after=1, is_stateful=True)


def decoder_steps(model, batch):
    data_sets, length = [], 0
    for count in 18, 1, 1, 3:
        feeds = {
            "input_ids": np.random.default_rng(length).integers(20, size=(batch, count)),
            "attention_mask": np.ones((batch, length + count), np.int64),
            "position_ids": np.tile(np.arange(length, length + count), (batch, 1)),
        }
        data_sets.append([feeds[port.name] for port in model.graph.input if port.name in feeds])
        length += count
    return data_sets


def recurrent():
    return model_of(
        """net (float[steps, 1, 40] x, float[1, 1, 48] state_h, float[1, 1, 48] state_c)
            => (float[steps, 1, 1, 33] y, float[1, 1, 48] next_h, float[1, 1, 48] next_c) {
          all, next_h, next_c = LSTM<hidden_size = 48>(x, w, r, , , state_h, state_c)
          y = MatMul(all, w_y)
        }""",
        w=floats(1, 192, 40) / 6,
        r=floats(1, 192, 48) / 7,
        w_y=(48, 33),
    )


def streaming():
    """A convolution over time, whose state is a window of its input."""
    return model_of(
        """net (float[1, 32, 1, 6] x, float[1, 32, 1, 2] state)
            => (float[1, 32, 1, 6] y, float[1, 32, 1, 2] next) {
          joined = Concat<axis = 3>(state, x)
          y = Conv(joined, w)
          next = Slice(joined, start, end, axis)
        }""",
        w=(32, 32, 1, 3),
        start=np.array([6]),
        end=np.array([8]),
        axis=np.array([3]),
    )


def grouped_queries(dtype):
    name = "float16" if dtype == np.float16 else "float"
    past, present = (f"{name}[1, 2, {length}, 16]" for length in ("past", "present"))
    model = model_of(
        f"""net ({name}[1, count, 128] qkv, int32[1] last, int32 total,
                 {past} past_k, {past} past_v)
            => ({name}[1, count, 64] y, {present} next_k, {present} next_v) {{
          y, next_k, next_v = com.microsoft.GroupQueryAttention<num_heads = 4, kv_num_heads = 2>(
              qkv, , , past_k, past_v, last, total)
        }}"""
    )
    counts = [18, 1, 1, 1]
    return model, [
        [floats(total, 128)[None, :count].astype(dtype), np.int32([total - 1]), np.int32(total)]
        for count, total in zip(counts, np.cumsum(counts).tolist(), strict=True)
    ]


def cases(old):
    for file in sorted((old.source / "tests/apps/decoders").glob("*/model.onnx")):
        model, name = onnx.load(file), file.parent.name
        is_dynamo = name.endswith("_dynamo")
        steps = decoder_steps(model, batch=2 if is_dynamo else 1)
        yield from variants(name, model, steps, KV_CACHE, ["f32", "int8"] if is_dynamo else WEIGHTS)
    steps = [[floats(count, 1, 40)] for count in (5, 1, 2, 3)]
    yield from variants("recurrent", recurrent(), steps, "state_*=next_*", WEIGHTS)
    for dtype in np.float32, np.float16:
        name = f"grouped_queries.{np.dtype(dtype).name}"
        yield from variants(name, *grouped_queries(dtype), "past_*=next_*", ["f32"])
    steps = [[frame] for frame in floats(4, 1, 32, 1, 6)]
    yield from variants("streaming", streaming(), steps, "state=next", ["f32"])
    flags = ["--state", "state=next", "--weights", "int8"]
    samples = [[frame, frame[..., :2]] for (frame,) in steps]
    yield Case(
        "streaming.calibrated.saved",
        streaming(),
        steps,
        flags,
        samples,
        saved_after=2,
        is_stateful=True,
    )
