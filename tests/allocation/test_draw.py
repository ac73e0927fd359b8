from hashlib import sha256

import numpy as np
import pytest

from equipoise.allocation.draw import Chain, pick, ticket
from equipoise.allocation.ppb import PPB


@pytest.mark.parametrize("length", [1, 1023, 1024, 1025, 2500])
def test_each_link_is_the_hash_of_the_next_in_any_order_of_asking(length):
    links = [b"\x07" * 32]
    for _ in range(length):
        links.insert(0, sha256(links[0]).digest())
    chain = Chain(links[-1], length)
    order = [*range(length + 1), *np.random.default_rng(0).integers(length + 1, size=20).tolist()]
    assert [chain.link(index) for index in order] == [links[index] for index in order]


def test_a_ticket_is_the_labelled_hash_of_its_link():
    link = bytes(range(32))
    assert ticket(link) == int(sha256(b"draw" + link).hexdigest(), 16) % 10**9
    assert ticket(link, b"block") == int(sha256(b"block" + link).hexdigest(), 16) % 10**9


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_the_arm_is_the_first_whose_cumulative_weight_exceeds_the_ticket(dtype):
    weights = np.array([[0, 3, 0, PPB - 3, 0], [1, 1, 1, 1, PPB - 4]])
    tickets = np.array([[0, 2, 3, PPB - 1]] * 2, dtype)
    assert pick(weights, tickets).tolist() == [[1, 1, 3, 3], [0, 2, 3, 4]]
