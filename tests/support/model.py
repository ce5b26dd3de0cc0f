"""The graph as a plain fold over a list of events, to hold the projection to."""


def merge_patch(target, patch):
    if not isinstance(patch, dict):
        return patch
    merged = dict(target) if isinstance(target, dict) else {}
    for key, value in patch.items():
        if value is None:
            merged.pop(key, None)
        else:
            merged[key] = merge_patch(merged.get(key), value)
    return merged


def fold(events):
    """(objects, edges) as `graph` prints them."""
    objects, removed, edges = {}, set(), {}
    for seq, (type, payload) in enumerate(events, 1):
        name, data = payload.get("id"), {} if payload.get("data") is None else payload["data"]
        alive = name in objects and name not in removed
        if type == "object.created":
            version = objects[name]["version"] + 1 if name in objects else 1
            node = {"id": name, "kind": payload["kind"], "data": data, "created_by": "runtime"}
            objects[name] = node | {"caused_seq": seq, "version": version}
            removed.discard(name)
        elif (type == "object.updated" and alive) or (type == "object.replaced" and name in objects):
            node = objects[name]
            data = merge_patch(node["data"], payload["patch"]) if type == "object.updated" else data
            objects[name] = node | {"data": data, "version": node["version"] + 1}
            removed.discard(name)
        elif type == "object.removed" and alive:
            removed.add(name)
            edges = {triple: edge for triple, edge in edges.items() if name not in (edge["src"], edge["dst"])}
        elif type.startswith("relation."):
            triple = (payload["src"], payload["kind"], payload["dst"])
            edges.pop(triple, None)
            if type == "relation.created":
                edges[triple] = {key: value for key, value in payload.items() if value is not None} | {
                    "caused_seq": seq
                }
    nodes = sorted((node for name, node in objects.items() if name not in removed), key=lambda n: n["caused_seq"])
    return nodes, list(edges.values())
