"""A schema's grammar allows only values that another validator accepts, and it allows the ordinary ones."""

import json
import random

import pytest

from inlaid.core.grammar.automaton import Automaton
from inlaid.core.grammar.expressions import NOTHING
from inlaid.core.grammar.formats import FORMATS
from inlaid.core.grammar.schema import Compiler
from support.conversations import refusal
from support.random_schemas import compact, is_valid, random_schema, random_text


def compiled(schema):
    return Compiler(json.loads(json.dumps(schema)), Automaton()).value()


def matches(expression, text):
    return Automaton().matches(expression, text)


def test_random_schemas():
    draw = random.Random(0)
    for _ in range(120):
        schema, value = random_schema(draw)
        expression = compiled(schema)
        assert is_valid(schema, value) and matches(expression, compact(value)), (schema, value)
        for _ in range(3):
            text = random_text(expression, draw)
            assert is_valid(schema, json.loads(text)), (schema, text)


@pytest.mark.parametrize("name", FORMATS)
def test_formats(name):
    draw, schema = random.Random(0), {"type": "string", "format": name}
    expression = compiled(schema)
    for _ in range(40):
        assert is_valid(schema, value := json.loads(random_text(expression, draw))), value


def test_a_number_is_allowed_exactly_if_it_fits():
    draw = random.Random(0)
    texts = [str(n) for n in range(-130, 130)] + [f"{n / 20:.2f}" for n in range(-60, 60)]
    for _ in range(30):
        low = draw.choice([draw.randint(-120, 100), draw.randint(-30, 30) / 10])
        schema = {
            "type": draw.choice(["integer", "number"]),
            draw.choice(["minimum", "exclusiveMinimum"]): low,
            draw.choice(["maximum", "exclusiveMaximum"]): low + draw.choice([0, 0.1, 2, 17, 200]),
        } | draw.choice([{}, {"multipleOf": draw.choice([0.25, 2, 7])}])
        expression = compiled(schema)
        for text in texts:
            fits = is_valid(schema, json.loads(text)) and not (schema["type"] == "integer" and "." in text)
            if "." not in text or schema.get("multipleOf", 0) < 1:
                assert matches(expression, text) == fits, (schema, text)


@pytest.mark.parametrize(
    ("schema", "allowed", "refused"),
    [
        ({"type": "integer"}, ["0", "-9007199254740991"], ["9007199254740992", "-0", "01", "1.0", "1e3", ""]),
        ({"type": "number"}, ["6.02e23", "-0.5", "1E-7"], ["1e999", "1.", ".5", "NaN"]),
        ({"type": "number", "multipleOf": 0.01, "maximum": 1}, ["0.07", "-3.1"], ["0.075", "1.01"]),
        ({"exclusiveMaximum": 1000}, ["999.9999"], ["999.999999999999999"]),
        ({"type": "string", "maxLength": 1}, [r'"\u00e9"', r'"\ud83d\ude00"'], [r'"\ud83d"', r'"\u0000"', '"\n"']),
        (
            {"enum": [1, True, "a", "bcd"], "type": ["string", "integer"], "minLength": 2},
            ["1", '"bcd"'],
            ["true", '"a"'],
        ),
        ({"enum": [1, True], "const": True}, ["true"], ["1"]),
        ({"items": [{"const": 1}, {"const": 2}], "additionalItems": False}, ["[1, 2]"], ["[1, 2, 3]", "[1,2]"]),
        ({"prefixItems": [{"const": 1}, False]}, ["[1]"], ["[1, 1]"]),
        ({"type": "array", "maxItems": 0}, ["[]"], ["[1]"]),
        ({"properties": {"a": False, "b": True}}, ["{}", '{"b": []}'], ['{"a": 1}', '{"c": 1}']),
        (
            {"properties": {"a": {"const": 1}}, "additionalProperties": {"const": 2}},
            ['{"a": 1, "b": 2}', '{"ab": 2}'],
            ['{"a": 2}', r'{"\u0061": 2}', '{"a": 1, "a": 2}'],
        ),
        ({"propertyNames": {"enum": ["x", "y"]}, "minProperties": 1}, ['{"y": 1}'], ["{}", '{"z": 1}']),
        ({"anyOf": [{"$ref": "#"}, {"type": "null"}]}, ["null"], ["nul"]),
        ({"items": {"$ref": "#"}}, ["[" * 16 + "]" * 16], ["[" * 17 + "]" * 17]),
    ],
)
def test_edges(schema, allowed, refused):
    expression = compiled(schema)
    assert [text for text in allowed + refused if matches(expression, text)] == allowed


@pytest.mark.parametrize(
    "schema",
    [
        False,
        {"enum": []},
        {"type": "integer", "minimum": 0.2, "maximum": 0.8},
        {"type": "string", "pattern": "^(ab)+$", "minLength": 3, "maxLength": 3},
        {"type": "object", "required": ["a"], "additionalProperties": False},
        {"type": "object", "properties": {"a": {"$ref": "#"}}, "required": ["a"]},
        {"type": "array", "items": {"enum": [1]}, "uniqueItems": True, "minItems": 2},
    ],
)
def test_a_schema_that_nothing_fits_is_known_at_once(schema):
    assert compiled(schema) is NOTHING


@pytest.mark.parametrize(
    ("keyword", "schema"),
    [
        *(
            (keyword, {keyword: {}})
            for keyword in ["not", "if", "contains", "patternProperties", "dependentRequired", "unevaluatedItems"]
        ),
        ("maxlength", {"type": "string", "maxlength": 3}),
        ("format", {"format": "color"}),
        ("pattern", {"pattern": r"(a)\1"}),
        ("$ref", {"$ref": "other.json"}),
        ("oneOf", {"oneOf": [{"type": "integer"}, {"type": "number"}]}),
        ("uniqueItems", {"items": {"type": "string"}, "uniqueItems": True}),
        ("minProperties", {"minProperties": 2}),
        ("maxProperties", {"properties": {"a": {}, "b": {}}, "maxProperties": 1}),
    ],
)
def test_a_keyword_that_is_not_enforced_is_named(keyword, schema):
    error = refusal("unsupported_schema", compiled, {"properties": {"deep": {"items": schema}}})
    assert error.details == {"keyword": keyword} and keyword in error.message


@pytest.mark.parametrize(
    "schema",
    [{"type": "text"}, {"minLength": -1}, {"items": 3}, {"required": "a"}, {"$ref": "#/nowhere"}, {"pattern": "("}],
)
def test_a_malformed_schema(schema):
    refusal("invalid_option", compiled, schema)


def test_a_schema_that_would_take_too_long_is_refused():
    unions = {"allOf": [{"anyOf": [{"minimum": n}, {"maximum": -n}, {"multipleOf": n + 1}]} for n in range(15)]}
    refusal("limit", compiled, unions)
    refusal("limit", compiled, {"pattern": "^a*$", "minLength": 10**9})
