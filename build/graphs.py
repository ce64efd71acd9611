"""Writes the small ONNX graphs that move and mix pixels, in `py/inlaid/core/graphs/`.

They are generated ahead of time because `onnx` does not run in Pyodide. Every shape is dynamic; the core supplies
indices and weights. A pixel graph reads `lines`, a stack of byte rows, and scans it in strips that fit the CPU's
cache. `inlaid.core.pixels.raster` says what the indices mean.
"""

import sys
from itertools import product
from pathlib import Path
from typing import NamedTuple

import onnx

from inlaid.core.generation.state import FANS
from inlaid.core.pixels.resample import LIFT

HEADER = '<ir_version: 10, opset_import: ["": 21]>'
FUSED_HEADER = '<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>'
# From opset 16 on, CUDA's ScatterND is another kernel, which prints a warning whenever it is loaded.
SCATTER_HEADER = '<ir_version: 10, opset_import: ["": 15]>'
NUMPY_NAMES = {"float": "float32", "float16": "float16"}
FLOAT, DOUBLE, UINT8, FLOAT16, INT32 = 1, 11, 2, 10, 6


class Mix(NamedTuple):
    """Multiplies the bytes of `window` by `weight`. `body` makes `sum`, and `level` rounds and clamps such a sum."""

    weight: str  # its type
    body: str
    level: str
    parts: int = 1  # of a weight, each of which has rows of its own


# Pillow's level is (2²¹ + Σ w·x) >> 22, which overflows float32's 24 bits. With w = (high + low)·2¹¹, where high is
# whole and low is a fraction, both sums are exact in any order, and flooring the second loses nothing that the shift
# would keep. `weight` has a block's high rows and then its low ones, so that one product makes both sums.
# The window ends in ones, whose weights lift the first sum to where float32 has only whole numbers, and take a hair
# under a half from the second. Adding the two then floors the second, in a third of the time of the operator Floor.
# QuantizeLinear rounds ties to even where Pillow rounds up, so its scale is a hair under 2¹¹.
SPLIT = Mix(
    "float",
    f"""
    x = Cast<to = {FLOAT}>(window)
    both = MatMul(weight, x)
    halves = Reshape(both, by_part)
    each = Constant<value = float[1, 2] {{1, 1}}>()
    lifted = MatMul(each, halves)
    lift = Constant<value = float {{{LIFT}}}>()
    sum = Sub(lifted, lift)
    scale = Constant<value = float {{{2048 - 2**-10}}}>()
    """,
    "QuantizeLinear({}, scale)",
    parts=2,
)
# With more taps it is quicker to multiply bytes, though that takes three sums: `weight` has rows for each of w's digits
# in base 256, plus 128. Both factors are unsigned, because some CPUs saturate on signed ones.
DIGITS = Mix(
    "uint8",
    f"""
    step = Constant<value = float {{{1 / 256}}}>()
    unit = Constant<value = float {{1}}>()
    middle = Constant<value = uint8 {{128}}>()
    sums = com.microsoft.MatMulIntegerToFloat(weight, window, step, unit, middle)
    by_digit = Reshape(sums, by_part)
    upper, fine = Split<axis = -2, num_outputs = 2>(by_digit)
    places = Constant<value = float[1, 2] {{65536, 256}}>()
    coarse = MatMul(places, upper)
    carry = Floor(fine)
    sum = Add(coarse, carry)
    scale = Constant<value = float {{{16384 - 2**-9}}}>()
    """,
    "QuantizeLinear({}, scale)",
    parts=3,
)
# Past 512 taps a digit's sum could overflow too. float64 holds them whole: `weight` is then w / 2²².
WIDE = Mix(
    "float",
    f"""
    x = Cast<to = {DOUBLE}>(window)
    exact = Cast<to = {DOUBLE}>(weight)
    product = MatMul(exact, x)
    half = Constant<value = double {{0.5}}>()
    rounded = Add(product, half)
    black = Constant<value = double {{0}}>()
    white = Constant<value = double {{255}}>()
    sum = Clip(rounded, black, white)
    """,
    f"Cast<to = {UINT8}>({{}})",
)
COPY = "mixed = Identity(window)"
# Over white, (c·a + 255·(255 − a) + 127) // 255 is 255 + (c − 255)·a / 255 to the nearest level, with no ties.
FLATTEN = f"""
    white = Constant<value = float {{255}}>()
    colour = Cast<to = {FLOAT}>(window)
    ink = Sub(colour, white)
    alpha_bytes = Gather(cells, alpha)
    opacity = Cast<to = {FLOAT}>(alpha_bytes)
    shown = Mul(ink, opacity)
    paper = Constant<value = uint8 {{255}}>()
    mixed = QuantizeLinear(shown, white, paper)
"""


class Scan(NamedTuple):
    """Runs `body` once for each row of the `scanned` inputs, whose names are plural outside it, and stacks the 2-D
    `strip`s that it makes. The body sees its bytes as the 2-D `flat`."""

    scanned: dict[str, str]
    body: str
    inputs: str = ""
    output: str = "uint8"


def scans(*steps: Scan) -> str:
    """A graph in which each scan reads what the one before it wrote, without that leaving the runtime."""
    inputs, nodes, source = "uint8[?, ?, ?] lines", "", "lines"
    for number, (scanned, body, others, output) in enumerate(steps):
        inputs += "".join(
            f", {kind.replace('[', '[?, ').replace(', ]', ']')} {name}s" for name, kind in scanned.items()
        )
        inputs += others
        inner = ", ".join(f"{kind.removesuffix('[]')} {name}" for name, kind in scanned.items())
        target = "out" if number == len(steps) - 1 else f"between_{number}"
        nodes += f"""
            flat_{number} = Flatten<axis = 2>({source})
            {target} = Scan<num_scan_inputs = {len(scanned)}, body = step ({inner}) => ({output}[?, ?] strip) {{
                {body.replace("(flat,", f"(flat_{number},")}
            }}>({", ".join(f"{name}s" for name in scanned)})"""
        source = target
    return f"({inputs}) => ({steps[-1].output}[?, ?, ?] out) {{ {nodes} }}"


def lines_of(name: str, lines: str, mix: Mix | None) -> str:
    """`name`: the 2-D value of the node `lines`, and after its rows one of ones, if the mix takes that."""
    if mix is not SPLIT:
        return f"{name} = {lines}"
    return f"""
        bare = {lines}
        one_row = Constant<value = int64[4] {{0, 0, 1, 0}}>()
        level_one = Constant<value = uint8 {{1}}>()
        {name} = Pad(bare, one_row, level_one)"""


def along(body: str, inputs: str = "", mix: Mix | None = None) -> Scan:
    """Mix the cells of each line: turn a strip on its side so that they become rows, mix those, and turn it back."""
    return Scan(
        {"row": "int32[?]"},
        f"""
        picked = Gather(flat, row)
        turned = Transpose(picked)
        {lines_of("cells", "Reshape(turned, cell_shape)", mix)}
        gathered = Gather(cells, columns)
        window = Reshape(gathered, window_shape)
        {body}
        blocks = Reshape(mixed, mixed_shape)
        zero = Constant<value = int64[1] {{0}}>()
        kept = Slice(blocks, zero, width, zero)
        strip = Transpose(kept)
        """,
        ", int64[2] cell_shape, int32[?, ?] columns, int64[3] window_shape, int64[2] mixed_shape, int64[1] width"
        + inputs,
    )


def resample_along(mix: Mix) -> Scan:
    shape = f"by_part = Constant<value = int64[3] {{0, {mix.parts}, -1}}>()" * (mix.parts > 1)
    return along(f"{shape} {mix.body} mixed = {mix.level.format('sum')}", f", {mix.weight}[?, ?, ?] weight", mix)


def across(mix: Mix) -> Scan:
    """Mix whole lines, a block of output rows at a time."""
    return Scan(
        {"tap": "int32[?, ?]", "tap_weight": f"{mix.weight}[?, ?]"},
        f"""
        gathered = Gather(flat, tap)
        {lines_of("window", "Flatten<axis = 1>(gathered)", mix)}
        {f"by_part = Constant<value = int64[2] {{{mix.parts}, -1}}>()" * (mix.parts > 1)}
        {mix.body.replace("(weight", "(tap_weight")}
        in_line = Flatten<axis = 0>(sum)
        strip = {mix.level.format("in_line")}
        """,
    )


def pack(output: str, divides: bool, repeats: bool) -> Scan:
    """Cut patches out and normalise them, with the reference's float32 operations in the reference's order.

    One that `repeats` then writes each plane of a patch several times, for a still that stands for several frames.
    """
    lines, last = "", "Sub(scaled, mean)"
    if divides:
        lines, last = f"centred = {last} deviation = Gather(deviations, channel)", "Div(centred, deviation)"
    if output == "float16":
        lines, last = f"{lines} normal = {last}", f"Cast<to = {FLOAT16}>(normal)"
    if repeats:
        lines += f" once = {last} planes = Reshape(once, plane_shape) repeated = Expand(planes, copies)"
        last = "Reshape(repeated, strip_shape)"
    return Scan(
        {"row": "int32[?]", "channel": "int32[]"},
        f"""
        index = Add(shifts, row)
        gathered = Gather(flat, index)
        levels = Flatten<axis = 1>(gathered)
        x = Cast<to = {FLOAT}>(levels)
        scaled = Div(x, divisor)
        mean = Gather(means, channel)
        {lines}
        strip = {last}
        """,
        ", int32[?, 1] shifts, float divisor, float[?, ?] means"
        + ", float[?, ?] deviations" * divides
        + ", int64[3] plane_shape, int64[3] copies, int64[2] strip_shape" * repeats,
        output,
    )


def component(axis: str, rows: str, deep: bool) -> str:
    """`{rows}_samples`: some rows of one component, as floats. A `deep` sample may have a high byte."""
    low = f"""
        {rows}_lines = Gather(flat, {rows})
        {rows}_bytes = Slice({rows}_lines, {axis}_start, {axis}_stop, second, {axis}_step)
        {rows}_{"low" if deep else "samples"} = Cast<to = {FLOAT}>({rows}_bytes)"""
    high = f"""
        {rows}_high_bytes = Slice({rows}_lines, {axis}_high_start, {axis}_high_stop, second, {axis}_step)
        {rows}_high = Cast<to = {FLOAT}>({rows}_high_bytes)
        {rows}_weighted = Mul({rows}_high, high_weight)
        {rows}_samples = Add({rows}_low, {rows}_weighted)"""
    return low + high * deep


def yuv(fixed: bool, finish: str = "mixed = QuantizeLinear(signal, one)", inputs: str = "") -> Scan:
    """Luma and chroma to RGB. `fixed` is FFmpeg's fixed-point short cut, which floors each term and repeats chroma;
    otherwise chroma is interpolated. Nothing that is inexact may be fused or reordered, so all runtimes round alike."""
    body = """
        second = Constant<value = int64[1] {1}>()
        one = Constant<value = float {1}>()
        quarter = Constant<value = float {0.25}>()"""
    scanned, corners = {}, 'coordinate_transformation_mode = "asymmetric"'
    for axis in "yuv":
        scanned[f"{axis}_row"] = "int32[?]"
        inputs += f", int64[5] {axis}_bounds, float[1, 1, 1, 1] {axis}_zero, float[1, ?, 1, 1] {axis}_gain"
        bounds = ", ".join(f"{axis}_{name}" for name in ("start", "stop", "high_start", "high_stop", "step"))
        body += f" {bounds} = Split<num_outputs = 5>({axis}_bounds) {component(axis, f'{axis}_row', not fixed)}"
        samples = f"{axis}_row_samples"
        if axis != "y" and not fixed:
            scanned[f"far_{axis}_row"] = "int32[?]"
            body += f"""{component(axis, f"far_{axis}_row", True)}
                {axis}_gap = Sub(far_{samples}, {samples})
                {axis}_pull = Mul({axis}_gap, quarter)
                {axis}_blend = Add({samples}, {axis}_pull)"""
            samples = f"{axis}_blend"
        body += f" {axis}_signed = Sub({samples}, {axis}_zero)"
        if fixed:
            body += f" {axis}_product = Mul({axis}_signed, {axis}_gain) {axis}_term = Floor({axis}_product)"
        elif axis == "y":
            body += " y_term = Mul(y_signed, y_gain)"
        else:  # before the gain, while halves and quarters are exact
            body += f"""
                {axis}_wide = Resize<{corners}, mode = "linear">({axis}_signed, "", repeats)
                {axis}_term = Mul({axis}_wide, {axis}_gain)"""
    widen = f'Resize<{corners}, nearest_mode = "floor">(chroma, "", repeats)' if fixed else "Identity(chroma)"
    body += f"""
        chroma = Add(u_term, v_term)
        repeated = {widen}
        zero = Constant<value = int64[1] {{0}}>()
        last = Constant<value = int64[1] {{3}}>()
        fitted = Slice(repeated, zero, width, last)
        signal = Add(y_term, fitted)
        {finish}
        strip = Flatten<axis = 3>(mixed)"""
    return Scan(scanned, body, inputs + ", float[4] repeats, int64[1] width" + ", float[1] high_weight" * (not fixed))


def look_up(name: str, table: str, place: str, last: int) -> str:
    """`name`: the entries of a table that lie nearest to `place`."""
    return f"""
        {name}_last = Constant<value = float {{{last}}}>()
        {name}_inside = Clip({place}, nought, {name}_last)
        {name}_nearest = Add({name}_inside, half)
        {name}_index = Cast<to = {INT32}>({name}_nearest)
        {name}_indices = Reshape({name}_index, line)
        {name}_entries = GatherElements({table}, {name}_indices)
        {name}_shape = Shape({place})
        {name} = Reshape({name}_entries, {name}_shape)"""


# `inlaid.core.pixels.colour` has the steps. The brightest channel is compressed and the others follow, so hues hold.
TONE_MAP = f"""
    nought = Constant<value = float {{0}}>()
    half = Constant<value = float {{0.5}}>()
    line = Constant<value = int64[1] {{-1}}>()
    {look_up("scene", "linear", "signal", 4095)}
    shares = Mul(scene, luminance)
    red_share, green_share, blue_share = Split<axis = 1, num_outputs = 3>(shares)
    two_shares = Add(red_share, green_share)
    brightness = Add(two_shares, blue_share)
    {look_up("lift", "boost", "brightness", 65535)}
    wide = Mul(scene, lift)
    wide_red, wide_green, wide_blue = Split<axis = 1, num_outputs = 3>(wide)
    of_red, of_green, of_blue = Split<num_outputs = 3>(gamut)
    from_red = Mul(wide_red, of_red)
    from_green = Mul(wide_green, of_green)
    from_blue = Mul(wide_blue, of_blue)
    from_two = Add(from_red, from_green)
    light = Add(from_two, from_blue)
    red, green, blue = Split<axis = 1, num_outputs = 3>(light)
    brightest = Max(red, green, blue, knee)
    excess = Sub(brightest, knee)
    bent = Mul(excess, bend)
    divisor = Add(bent, one)
    kept = Div(excess, divisor)
    compressed = Add(kept, knee)
    shown = Min(compressed, one)
    ratio = Div(shown, brightest)
    steps = Constant<value = float {{65535}}>()
    scale = Mul(ratio, steps)
    place = Mul(light, scale)
    {look_up("mixed", "levels", "place", 65535)}"""
TONE_TABLES = (
    ", float[?] linear, float[1, 3, 1, 1] luminance, float[?] boost, float[3, 3, 1, 1] gamut, float[1] knee,"
    " float[1] bend, uint8[?] levels"
)

TURN = Scan(
    {"start": "int64[1]", "stop": "int64[1]"},
    """
    one = Constant<value = int64[1] {1}>()
    slab = Slice(flat, start, stop, one)
    strip = Transpose(slab)
    """,
)
BORDER = """(uint8[?, ?, ?] lines, uint8[?, ?, 1] column, uint8[?, ?, ?] foot) => (uint8[?, ?, ?] out) {
    wider = Concat<axis = 2>(lines, column)
    out = Concat<axis = 1>(wider, foot)
}"""
SAME = "(uint8[?, ?, ?] lines) => (uint8[?, ?, ?] out) { out = Identity(lines) }"


def splice(kind: str) -> str:
    """Choose each position's embedding from the tokens' rows, which the image features' rows follow."""
    return f"""({kind}[1, ?, ?] embeds, {kind}[] features, int32[?] rows, int32[1, ?] choices)
        => ({kind}[1, ?, ?] out) {{
        tokens = Flatten<axis = -1>(embeds)
        flat = Flatten<axis = -1>(features)
        picked = Gather(flat, rows)
        both = Concat<axis = 0>(tokens, picked)
        out = Gather(both, choices)
    }}"""


def state_steps(kind: str) -> dict[str, str]:
    """The moves on a decoder's state, for one tensor and for many: see `inlaid.core.generation.state`."""
    steps = {
        "cut": ("int64[?] starts, int64[?] ends, int64[?] axes", "Slice(state_{0}, starts, ends, axes)"),
        "pad": ("int64[?] pads", "Pad(state_{0}, pads)"),
        "rows": ("int64[?] rows", "Gather(state_{0}, rows)"),
        "put": ("int64[] places", "ScatterND(state_{0}, places, update_{0})"),
    }
    graphs = {}
    for (name, (shared, node)), count in product(steps.items(), FANS):
        own = ("state", "update") if name == "put" else ("state",)
        inputs = ", ".join(f"{kind}[] {tensor}_{n}" for n in range(count) for tensor in own)
        outputs = ", ".join(f"{kind}[] out_{n}" for n in range(count))
        nodes = " ".join(f"out_{n} = {node.format(n)}" for n in range(count))
        graphs[f"{name}_{count}_{NUMPY_NAMES[kind]}"] = f"({inputs}, {shared}) => ({outputs}) {{ {nodes} }}"
    return graphs


def mix_all(lines: str, window: str, weight: str, size: str, out: str) -> str:
    """`SPLIT` for a GPU, with Floor, for every block at once and on float32 levels. It mixes the rows of `lines`."""
    return f"""
        {out}_gathered = Gather({lines}, {window})
        {out}_window = Reshape({out}_gathered, by_tap)
        {out}_both = MatMul({weight}, {out}_window)
        {out}_coarse, {out}_fine = Split<axis = 1, num_outputs = 2>({out}_both)
        {out}_carry = Floor({out}_fine)
        {out}_sum = Add({out}_coarse, {out}_carry)
        {out}_raised = Add({out}_sum, half)
        {out}_scaled = Mul({out}_raised, step)
        {out}_whole = Floor({out}_scaled)
        {out}_levels = Clip({out}_whole, black, white)
        {out}_rows = Flatten<axis = 2>({out}_levels)
        {out} = Slice({out}_rows, zero, {size}, zero)"""


def device_pixels(kind: str) -> dict[str, str]:
    """The steps of `inlaid.core.pixels.on_device`. None divides, because a GPU may round a quotient its own way."""
    name = NUMPY_NAMES[kind]
    return {
        "widen": """(uint8[] lines) => (float[] out) {
            one = Constant<value = float {1}>()
            out = DequantizeLinear(lines, one)
        }""",
        "resize": f"""(float[] lines, int64[2] line_shape, int32[?, ?] columns, float[?, ?, ?] weights, int64[1] width,
            int32[?, ?, 3] rows, float[?, ?, ?] row_weights, int64[1] height) => (float[?, ?] out) {{
            by_tap = Constant<value = int64[3] {{0, 0, -1}}>()
            zero = Constant<value = int64[1] {{0}}>()
            half = Constant<value = float {{1024}}>()
            step = Constant<value = float {{{1 / 2048}}}>()
            black = Constant<value = float {{0}}>()
            white = Constant<value = float {{255}}>()
            flat = Reshape(lines, line_shape)
            turned = Transpose(flat)
            {mix_all("turned", "columns", "weights", "width", "along")}
            upright = Transpose(along)
            {mix_all("upright", "rows", "row_weights", "height", "out")}
        }}""",
        f"normalise_{name}": f"""(float[] lines, int64[2] line_shape, int32[?, ?, ?] runs, int64[3] step_shape,
            int32[?, ?, ?] entries, {kind}[768] table) => ({kind}[?] out) {{
            line = Constant<value = int64[1] {{-1}}>()
            flat = Reshape(lines, line_shape)
            gathered = Gather(flat, runs)
            steps = Reshape(gathered, step_shape)
            levels = Cast<to = {INT32}>(steps)
            places = Add(levels, entries)
            values = Gather(table, places)
            out = Reshape(values, line)
        }}""",
        f"join_{name}": f"""({kind}[?] first, {kind}[?] second) => ({kind}[?] out) {{
            out = Concat<axis = 0>(first, second)
        }}""",
        f"shape_{name}": f"""({kind}[?] values, int64[2] pads, int64[?] shape) => ({kind}[] out) {{
            padded = Pad(values, pads)
            out = Reshape(padded, shape)
        }}""",
        f"share_{name}": f"""({kind}[] features, int64[1] start, int64[1] end) => ({kind}[?, ?] out) {{
            zero = Constant<value = int64[1] {{0}}>()
            rows = Flatten<axis = -1>(features)
            out = Slice(rows, start, end, zero)
        }}""",
    }


def choose_token(kind: str) -> dict[str, str]:
    """See `inlaid.core.generation.candidates`. WebGPU's ArgMax would walk the whole vocabulary on one thread."""
    widen = f"wide = Cast<to = {FLOAT}>(logits) last = Constant<value = int64[1] {{-1}}>()"
    return {
        f"best_{NUMPY_NAMES[kind]}": f"""({kind}[?, 1, ?] logits, float[?] numbers) => (int32[?, 1] out) {{
            {widen}
            nought = Constant<value = float {{0}}>()
            peak = ReduceMax(wide, last)
            lower = Less(wide, peak)
            chosen = Where(lower, nought, numbers)
            number = ReduceMax<keepdims = 0>(chosen, last)
            out = Cast<to = {INT32}>(number)
        }}""",
        f"top_{NUMPY_NAMES[kind]}": f"""({kind}[?, 1, ?] logits, int64[1] count) => (float[?, 1, ?] out) {{
            {widen}
            values, ids = TopK(wide, count)
            numbers = Cast<to = {FLOAT}>(ids)
            sum = ReduceSum(wide, last)
            out = Concat<axis = 2>(values, numbers, sum)
        }}""",
    }


def attend(kind: int) -> str:
    """A decoder's and an image encoder's attention, with the fused operators that exported models use.

    A GPU has several kernels for each, chosen by the lengths. Heads are 64 wide: four of queries, two of keys.
    """
    floats = ("x", "weights", "keys", "values", "cos", "sin")
    casts = " ".join(f"{name}_cast = Cast<to = {kind}>({name})" for name in floats)
    return f"""(float[1, ?, 64] x, float[64, 512] weights, float[1, 2, ?, 64] keys, float[1, 2, ?, 64] values,
        float[?, 32] cos, float[?, 32] sin, int32[1] last, int32 total) => (float[1, ?, 512] out) {{
        {casts}
        packed = MatMul(x_cast, weights_cast)
        causal, all_keys, all_values = com.microsoft.GroupQueryAttention<num_heads = 4, kv_num_heads = 2, do_rotary = 1>
            (packed, "", "", keys_cast, values_cast, last, total, cos_cast, sin_cast)
        left, right = Split<axis = 2, num_outputs = 2>(packed)
        mutual = com.microsoft.MultiHeadAttention<num_heads = 4>(left, right, left)
        both = Concat<axis = 2>(causal, mutual)
        out = Cast<to = {FLOAT}>(both)
    }}"""


MIXES = {"split": SPLIT, "digits": DIGITS, "wide": WIDE}
ALONG = {f"along_{name}": resample_along(mix) for name, mix in MIXES.items()} | {"unpack": along(COPY)}
ACROSS = {f"across_{name}": across(mix) for name, mix in MIXES.items()}
GRAPHS = {
    **{name: scans(step) for name, step in (ALONG | ACROSS).items()},
    **{f"{first}_{second}": scans(ALONG[first], ACROSS[second]) for first in ALONG for second in ACROSS},
    "flatten": scans(along(FLATTEN, ", int32[?, 1] alpha")),
    "yuv_fixed": scans(yuv(fixed=True)),
    "yuv": scans(yuv(fixed=False)),
    "yuv_hdr": scans(yuv(False, TONE_MAP, TONE_TABLES)),
    "turn": scans(TURN),
    "border": BORDER,
    "same": SAME,
    **{
        f"pack_{'folded_' * folded}{'repeated_' * repeats}{name}": scans(pack(kind, not folded, repeats))
        for (kind, name), folded, repeats in product(NUMPY_NAMES.items(), (False, True), (False, True))
    },
    "splice_float32": splice("float"),
    "splice_float16": splice("float16"),
    **{
        name: text
        for steps, kind in product((state_steps, device_pixels, choose_token), NUMPY_NAMES)
        for name, text in steps(kind).items()
    },
    "attend_float32": attend(FLOAT),
    "attend_float16": attend(FLOAT16),
}


def write(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for old in folder.glob("*.onnx"):
        old.unlink()
    for name, text in GRAPHS.items():
        header = FUSED_HEADER if "com.microsoft" in text else SCATTER_HEADER if "ScatterND" in text else HEADER
        model = onnx.parser.parse_model(f"{header} {name} {text}")
        onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
        (folder / f"{name}.onnx").write_bytes(model.SerializeToString())


if __name__ == "__main__":
    write(Path(sys.argv[1]))
