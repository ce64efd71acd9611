"""Random JSON Schemas that some value fits, with one such value each, and a validator that is not ours."""

import json

import jsonschema_rs

from inlaid.core.grammar.automaton import Automaton

NAMES = ["a", "ab", "alt text", "é", '"', "10", "2", "名", "a\\b"]
CONSTANTS = [None, True, False, 0, 1, -2.5, "", "yes", "yes sir", "😀\n", [1, "a"], {"k": None}]
STRINGS = [
    ({}, 'A "cup"\n\té 😀\\'),
    ({"maxLength": 4}, "😀😀\n"),
    ({"minLength": 2, "maxLength": 9}, "ab"),
    ({"pattern": "^#[0-9a-f]{6}$"}, "#00ff7a"),
    ({"pattern": '^[а-я"]+$', "minLength": 3, "maxLength": 5}, 'да"'),
    ({"pattern": "^ab|c$", "maxLength": 6}, "xxc"),
    ({"pattern": r"^(?!a)(?=.*\d)\w{2,5}$"}, "b7"),
    ({"format": "date"}, "2024-02-29"),
    ({"format": "date-time"}, "2031-12-31T23:59:59.5+01:00"),
    ({"format": "time"}, "08:00:00Z"),
    ({"format": "duration"}, "P1DT2H"),
    ({"format": "email", "maxLength": 20}, "a.b@example.org"),
    ({"format": "hostname"}, "www.example.org"),
    ({"format": "ipv4"}, "192.0.2.1"),
    ({"format": "ipv6"}, "2001:db8::1"),
    ({"format": "uri", "maxLength": 40}, "https://example.org/a%20b?c=d#e"),
    ({"format": "uuid"}, "123e4567-e89b-12d3-a456-426614174000"),
]


def is_valid(schema, value):
    return jsonschema_rs.Draft202012Validator(schema, validate_formats=True).is_valid(value)


def random_schema(draw):
    """A schema, and a value that fits it with its keys in the schema's order."""
    definitions = {}
    schema, value = _any(draw, definitions, 3)
    return schema | ({"$defs": definitions} if definitions else {}), value


def _any(draw, definitions, depth):
    def inner():
        return _any(draw, definitions, depth - 1)

    kind = draw.choice(["string", "number", "integer", "enum", "flag"] + ["object", "array", "other"] * depth)
    if kind == "string":
        rules, value = draw.choice(STRINGS[:3] if draw.random() < 0.5 else STRINGS)
        return {"type": "string", **rules}, value
    if kind in ("number", "integer"):
        value = draw.randint(-300, 300) * (3 if kind == "integer" else 0.25)
        rules = {
            draw.choice(["minimum", "exclusiveMinimum"]): value - draw.choice([0.1, 1, 1000]),
            draw.choice(["maximum", "exclusiveMaximum"]): value + draw.choice([0.1, 1, 1000]),
            "multipleOf": 3 if kind == "integer" else 0.25,
        }
        return {"type": kind} | {key: rule for key, rule in rules.items() if draw.random() < 0.6}, value
    if kind == "enum":
        values = draw.sample(CONSTANTS, 4)
        return draw.choice([{"enum": values}, {"const": values[0]}]), values[0]
    if kind == "flag":
        return {"type": draw.choice(["boolean", ["boolean", "null"]]), "description": "A flag"}, True
    if kind == "object":
        own = {name: inner() for name in NAMES[5:7][::-1] + NAMES[:5] + NAMES[7:] if draw.random() < 0.3}
        needed = [name for name in own if draw.random() < 0.6]
        schema = {"type": "object", "properties": {name: own[name][0] for name in own}, "required": needed}
        value = {name: own[name][1] for name in own if name in needed or draw.random() < 0.5}
        if draw.random() < 0.25:
            schema["additionalProperties"], value["more"] = inner()
            schema["maxProperties"] = len(own) + 2
        return schema | draw.choice([{}, {"additionalProperties": schema.get("additionalProperties", False)}]), value
    if kind == "array":
        (first, head), (item, value), least = inner(), inner(), draw.randint(0, 2)
        schema = {"type": "array", "items": item, "minItems": least} | draw.choice([{}, {"maxItems": 3}])
        return draw.choice([(schema, [value] * 2), (schema | {"prefixItems": [first]}, [head, value])])
    (one, value), (other, _), name = inner(), inner(), f"d/{len(definitions)}"
    tagged = [{"properties": {"is": {"const": n}, "of": s}, "required": ["is"]} for n, s in enumerate([one, other])]
    definitions[name], reference = one, {"$ref": "#/$defs/" + name.replace("/", "~1")}
    if draw.random() < 0.15:
        definitions[name] = {"type": "object", "properties": {"of": one, "next": reference}}
        return dict(reference), {"of": value, "next": {"next": {}}}
    return draw.choice(
        [
            ({"anyOf": [other, one]}, value),
            ({"type": "object", "oneOf": tagged}, {"is": 0, "of": value}),
            ({"allOf": [reference, {"title": "The same"}]}, value),
            ({"allOf": [{"properties": {"x": one}}, {"required": ["x"], "minProperties": 1}]}, {"x": value}),
            ({"type": "array", "items": {"enum": ["a", "ab", 1]}, "uniqueItems": True, "minItems": 1}, ["ab", "a"]),
            ({"type": "object", "propertyNames": {"pattern": "^k.$"}, "additionalProperties": one}, {"k1": value}),
            ({"title": "Anything"}, {"a": [1.5, None, {"b": "c"}]}),
        ]
    )


def compact(value):
    """JSON text as a constrained reply has it."""
    return json.dumps(
        json.loads(json.dumps(value), parse_float=lambda s: float(s) if float(s) % 1 else int(float(s))),
        ensure_ascii=False,
    )


def random_text(expression, draw):
    """A random walk to the end of an expression. It fails if that has a dead end."""
    state, data = Automaton().start(expression), bytearray()
    while True:
        if len(data) > 300:
            state = state.leaving(state.places)
        state.automaton.next_token()
        edges = list(state.edges())
        if state.accepts and (not edges or draw.random() < 0.3):
            return data.decode()
        run, state = draw.choice(edges)
        data.append(draw.choice(run))
