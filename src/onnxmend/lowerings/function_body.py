"""Lowering an operator through the definition that ONNX gives it in terms of others."""

from __future__ import annotations

from typing import Any

import onnx
import onnx_ir as ir

from onnxmend.analysis.onnx_inference import standalone_proto
from onnxmend.model.signatures import schema_of
from onnxmend.rewriting import Decline, Emitter, Replacement, Site

_Schema = Any  # ONNX's stubs lack the members for function bodies


def has_function_body(site: Site) -> bool:
    schema = schema_of(site.op_type, site.opset, site.node.domain)
    return schema is not None and bool(_body_opsets(schema))


def expand_function_body(site: Site, g: Emitter) -> Replacement:
    schema = schema_of(site.op_type, site.opset, site.node.domain)
    assert schema is not None
    g.work.require_opset(min(_body_opsets(schema)))
    newest = max(opset for opset in _body_opsets(schema) if opset <= g.work.opset)
    proto = onnx.FunctionProto.FromString(_body(site, schema, newest))
    _bind_attributes(proto.node, site, schema)
    absent = [name for index, name in enumerate(proto.input) if site.operand(index) is None]
    for node in proto.node:
        node.input[:] = ["" if name in absent else name for name in node.input]
    made = {name for node in proto.node for name in node.output}
    while proto.output and proto.output[-1] not in made:  # optional outputs that the node does not ask for
        proto.output.pop()
    function = ir.serde.deserialize_function(proto)
    bound = {formal: x for formal, x in zip(function.inputs, g.inputs, strict=False) if x is not None}
    renewed = g.replay(function.graph, bound)
    return [renewed(value) if value.producer() else None for value in function.outputs]


def _body_opsets(schema: _Schema) -> list[int]:
    return [*schema.function_opset_versions, *schema.context_dependent_function_opset_versions]


def _body(site: Site, schema: _Schema, opset: int) -> bytes:
    if opset in schema.function_opset_versions:
        return bytes(schema.get_function_with_opset_version(opset))
    types = []
    for index in range(len(site.node.inputs)):
        fact = site.optional(index)
        if fact is None or fact.dtype is None:
            types.append(onnx.TypeProto())
        else:
            sizes = [dim if isinstance(dim, int) else None for dim in fact.shape or ()]
            shape = None if fact.shape is None else sizes
            types.append(onnx.helper.make_tensor_type_proto(fact.dtype, shape))
    body = schema.get_context_dependent_function_with_opset_version(
        opset, standalone_proto(site.node).SerializeToString(), [each.SerializeToString() for each in types]
    )
    if not body:
        raise Decline(f"ONNX does not define this form of {site.op_type} in terms of other operators")
    return bytes(body)


def _bind_attributes(nodes: list[onnx.NodeProto], site: Site, schema: onnx.defs.OpSchema) -> None:
    """Put the node's attributes, or their defaults, where the body refers to them."""
    for node in nodes:
        for attribute in list(node.attribute):
            if attribute.HasField("g"):
                _bind_attributes(attribute.g.node, site, schema)
            if not attribute.ref_attr_name:
                continue
            name, given = attribute.name, site.node.attributes.get(attribute.ref_attr_name)
            default = schema.attributes[attribute.ref_attr_name].default_value
            if given is None and default.type == onnx.AttributeProto.UNDEFINED:
                node.attribute.remove(attribute)
            else:
                attribute.CopyFrom(default if given is None else ir.serde.serialize_attribute(given))
                attribute.name = name
