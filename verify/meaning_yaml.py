"""The meaning of a YAML stream. Unlike `parse_yaml`, it keeps every digit, tag and type of key."""

from typing import Any

from .meaning import SPECIAL, key_for, number
from .yamlfiles import CORE, Node, fault, read_documents


def read_yaml_meaning(text: str, name: str) -> Any:
    shared: dict[int, Any] = {}

    def meaning(node: Node) -> Any:
        if node.kind == "alias":
            if id(node.target) not in shared:
                shared[id(node.target)] = meaning(node.target)
            return shared[id(node.target)]
        kind, text = node.core_type(), node.text
        value: Any = text
        if kind == "map":
            value = mapping(node)
        elif kind == "seq":
            value = [meaning(child) for child in node.children]
        elif kind in ("int", "float"):
            value = number(str(int(text, 0)) if text[:2] in ("0o", "0x") else text)
        elif kind != "str":
            value = None if kind == "null" else text[0] in "tT"
        elif text == "<<" and node.kind == "plain":
            # Most readers merge at a bare `<<` and not at a quoted one, so the two must differ.
            value = {SPECIAL + "merge": text}
        return value if node.tag in (None, CORE + kind) else {f"{SPECIAL}!{node.tag}": value}

    def mapping(node: Node) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for written, value in node.pairs():
            key = key_for(meaning(written))
            # A key within a key is escaped again, and so doubles at each level.
            if key.startswith(SPECIAL) and len(key) > 1024:
                raise fault(name, written.line, "has a key of over 1,024 characters, and not text")
            if key in found:
                raise fault(name, written.line, f"repeats the key {key.lstrip(SPECIAL)[:80]}")
            found[key] = meaning(value)
        return found

    documents = [meaning(document) for document in read_documents(text, name)]
    return documents[0] if len(documents) == 1 else {SPECIAL + "documents": documents}
