"""Valid files with a few things wrong in them, for the corpus's and the agents' parsers."""

import copy
import json

from hypothesis import given
from hypothesis import strategies as st

PIECES = [
    *(bytes([byte]) for byte in b"[]{}:,-?#|>'\"\\%!\n\r\t \0\xff"),
    *(b"&a ", b"*a", b"\n---\n", b"<<: ", b"!!binary ", b"\\ud800", b"\\UFFFFFFFF", b"!%ed%a0%80 "),
    *(b"1e999", b"9" * 5000, b"null", b"../", b"\xe2\x80\xa8", b"\xef\xbb\xbf", b"%YAML 9.9\n"),
    *(b"${{", b"}}", b" || ", b" && ", b"!reference ", b"secrets['", b"{{seed}}", b"null\n"),
]
ODD = [None, True, -1, 0, 2**70, 1.5, "", "\0", "\ud800", "%ff%", "file:", [], [None], {}, [{}]]


def mutated(rng, data):
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(data) + 1)
        piece = rng.choice([*PIECES, b"", data[rng.randrange(len(data) + 1) :][:40]])
        data = data[:at] + piece + data[at + rng.choice([0, 0, 1, 8]) :]
    return data


def mutated_json(rng, value):
    if rng.random() < 0.3:
        return mutated(rng, json.dumps(value).encode())
    holder = root = [copy.deepcopy(value)]
    key = 0
    while isinstance(inner := holder[key], dict | list) and inner and rng.random() < 0.9:
        holder, key = (
            inner,
            rng.choice(list(inner if isinstance(inner, dict) else range(len(inner)))),
        )
    holder[key] = rng.choice(ODD)
    return json.dumps(root[0]).encode()


def outcomes_of(attempt, tries=10):
    """All that `attempt(rng)` returns. Each example is `tries` files, since most are near alike."""
    found = set()

    @given(st.randoms(use_true_random=True))
    def example(rng):
        found.update(attempt(rng) for _ in range(tries))

    example()
    return found
