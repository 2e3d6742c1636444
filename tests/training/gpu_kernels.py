"""Looks up the ops of a traced function in the installed TensorFlow's registry of kernels."""

from collections import defaultdict
from functools import cache

import tensorflow as tf
from tensorflow.python.framework import kernels, op_def_registry

# A DEFAULT kernel serves every device. XLA has a registry of its own.
_DEVICES = {False: ("GPU", "DEFAULT"), True: ("XLA_GPU_JIT",)}


def list_ops(function):
    """Yields every op, in nested functions too, with whether XLA compiles it."""
    graph = function.graph.as_graph_def()
    library = {each.signature.name: each for each in graph.library.function}
    pending = [(graph.node, False)]
    visited = set()
    while pending:
        nodes, is_compiled = pending.pop()
        for node in nodes:
            if node.op not in library:
                yield node, is_compiled
            for name in _list_callees(node) & library.keys():
                callee = library[name]
                must_compile = "_XlaMustCompile" in callee.attr and callee.attr["_XlaMustCompile"].b
                key = name, is_compiled or must_compile
                if key not in visited:
                    visited.add(key)
                    pending.append((callee.node_def, key[1]))


def find_ops_without_gpu_kernel(function):
    """Returns such ops with their types, as in `Mul(uint32)`."""
    missing = set()
    for node, is_compiled in list_ops(function):
        types = _read_types(node)
        registered = [
            kernel
            for kernel in _read_registry()[node.op]
            if kernel.device_type in _DEVICES[is_compiled]
        ]
        if not any(_takes(kernel, types) for kernel in registered):
            names = [
                tf.as_dtype(each).name for _, values in sorted(types.items()) for each in values
            ]
            missing.add(f"{node.op}({', '.join(names)})")
    return missing


def _list_callees(node):
    names = {node.op}
    for value in node.attr.values():
        names.update(function.name for function in (value.func, *value.list.func))
    return names


def _read_types(node):
    types = {}
    for attribute in op_def_registry.get(node.op).attr:
        value = node.attr.get(attribute.name, attribute.default_value)
        if attribute.type == "type":
            types[attribute.name] = [value.type]
        elif attribute.type == "list(type)":
            types[attribute.name] = list(value.list.type)
    return types


def _takes(kernel, types):
    return all(
        set(types.get(constraint.name, ())) <= set(constraint.allowed_values.list.type)
        for constraint in kernel.constraint
    )


@cache
def _read_registry():
    # XLA registers its kernels when it first compiles something.
    tf.function(lambda x: x + 1, jit_compile=True, autograph=False)(tf.ones(1))
    by_op = defaultdict(list)
    for kernel in kernels.get_all_registered_kernels().kernel:
        by_op[kernel.op].append(kernel)
    return by_op
