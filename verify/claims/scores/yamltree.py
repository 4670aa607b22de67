from ...yamlfiles import parse_yaml as read_value
from ...yamlfiles import read_tree

__all__ = ["read_tree", "read_value"]
