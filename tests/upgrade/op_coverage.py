"""Checks that the stored files hold every op and attribute that the old release lists."""

from flatbuffers.table import Table

# The numbers of fields, and of a union's member, in models/npurt.fbs.
MODEL_GRAPH, GRAPH_NODES, NODE_ATTRIBUTES = 2, 1, 5
NAME, ATTRIBUTE_KIND, ATTRIBUTE_VALUE = 0, 1, 2
GRAPH_KIND = 6


def offset_of(table, field):
    return table.Offset(4 + 2 * field)


def position_of(table, field):
    return table.Pos + offset_of(table, field)


def table_at(parent, position):
    return Table(parent.Bytes, parent.Indirect(position))


def tables_in(table, field):
    offset = offset_of(table, field)
    count = table.VectorLen(offset) if offset else 0
    return [table_at(table, table.Vector(offset) + 4 * index) for index in range(count)]


def ops_in(owner, field):
    """Each op of the graph in that field and of its subgraphs, alone and as OP.ATTRIBUTE."""
    for node in tables_in(table_at(owner, position_of(owner, field)), GRAPH_NODES):
        op = node.String(position_of(node, NAME)).decode()
        yield op
        for attribute in tables_in(node, NODE_ATTRIBUTES):
            yield f"{op}.{attribute.String(position_of(attribute, NAME)).decode()}"
            if attribute.Bytes[position_of(attribute, ATTRIBUTE_KIND)] == GRAPH_KIND:
                yield from ops_in(attribute, ATTRIBUTE_VALUE)


def check(old, folders):
    """Counts the old release's ops and attributes, and gives those that no file holds."""
    wanted = set()
    for line in (old.source / "tests/runtime/golden/version_1/ops.txt").read_text().splitlines():
        op, *attributes = line.split()
        # A custom op needs its host program, so old_programs.py has that file.
        if op != "Custom":
            wanted |= {op, *(f"{op}.{word.partition(':')[0]}" for word in attributes)}
    models = (table_at(Table((folder / "model.fb").read_bytes(), 0), 0) for folder in folders)
    held = {name for model in models for name in ops_in(model, MODEL_GRAPH)}
    return len(wanted), dict.fromkeys(sorted(wanted - held), "no stored file holds it")
