"""What ONNX's schemas say of an operator at one opset, in a form that is quick to ask."""

from collections.abc import Sequence
from functools import cache, cached_property
from typing import Any

from onnx import AttributeProto, defs

from zoosmith.optimizer.ir import dtypes

# Where an attribute changed its name on becoming an input, rules use the input's.
_FORMER_NAMES = {("Pad", "value"): "constant_value", ("TopK", "k"): "K"}


def plain_attribute(proto: AttributeProto) -> Any:
    """A number, a string or a tuple of those. Anything else, an attribute reference too, stays a message."""
    if not proto.ref_attr_name:
        match proto.type:
            case AttributeProto.INT:
                return proto.i
            case AttributeProto.INTS:
                return tuple(proto.ints[:])
            case AttributeProto.FLOAT:
                return proto.f
            case AttributeProto.STRING:
                return proto.s.decode(errors="surrogateescape")
            case AttributeProto.FLOATS if proto.floats:
                return tuple(proto.floats[:])
            case AttributeProto.STRINGS if proto.strings:
                return tuple(text.decode(errors="surrogateescape") for text in proto.strings)
    return proto


class Signature:
    def __init__(self, schema: defs.OpSchema) -> None:
        self.schema = schema
        self.since: int = schema.since_version
        attributes = schema.attributes
        self.attributes = {_FORMER_NAMES.get((schema.name, name), name): name for name in attributes}
        """Each attribute's name in this opset, by the name that rules use."""
        self.defaults = {
            name: plain_attribute(default)
            for name, attribute in attributes.items()
            if (default := attribute.default_value).type
        }
        self.inputs = {formal.name: index for index, formal in enumerate(schema.inputs)}
        self.input_types = [formal.type_str for formal in schema.inputs]
        self.output_types = [formal.type_str for formal in schema.outputs]

    @cached_property
    def allowed_types(self) -> dict[str, Sequence[str]]:
        return {constraint.type_param_str: constraint.allowed_type_strs for constraint in self.schema.type_constraints}

    def input_type(self, index: int) -> str:
        return self.input_types[min(index, len(self.input_types) - 1)]

    def accepts(self, dtype: int, index: int = 0) -> bool:
        formal = self.input_type(index)
        return dtypes.schema_name(dtype) in self.allowed_types.get(formal, [formal])


@cache
def signature(op: str, opset: int) -> Signature | None:
    """None for an operator that ONNX does not define at this opset. `op` is as `Node.op` has it."""
    domain, _, op_type = op.rpartition("::")
    try:
        return Signature(defs.get_schema(op_type, opset, domain))
    except defs.SchemaError:
        return None


@cache
def check_operator(op: str, *settings: str) -> None:
    """For rules: raises unless some opset has the operator and each setting. Other domains are taken on trust."""
    if "::" in op:
        return
    if not defs.has(op):
        raise _misspelt("ONNX has no operator", op, {schema.name for schema in defs.get_all_schemas()})
    known, opset = set[str](), defs.onnx_opset_version()
    while not known.issuperset(settings) and (version := signature(op, opset)):
        known, opset = known.union(version.attributes, version.inputs), version.since - 1
    for name in (name for name in settings if name not in known):
        raise _misspelt(f"{op} has no attribute or input", name, known)


def _misspelt(message: str, name: str, known: set[str]) -> TypeError:
    from difflib import get_close_matches

    hint = "".join(f" (did you mean {near}?)" for near in get_close_matches(name, known, 1))
    return TypeError(f"{message} called {name}{hint}")
