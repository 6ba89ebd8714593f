import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from rollbook.model.plan import plan_micro_batches
from rollbook.model.scoring import Trajectory
from rollbook.model.tree import PrefixTree, as_ids

# Runs of a few distinct tokens, so that long common prefixes are usual.
SEQUENCE = st.lists(st.tuples(st.integers(0, 2), st.sampled_from([1, 5, 9])), min_size=1, max_size=5).map(
    lambda runs: as_ids([token for token, count in runs for _ in range(count)])
)
QUICK = settings(derandomize=True, deadline=None, max_examples=150, database=None)


@QUICK
@given(st.lists(SEQUENCE, min_size=1, max_size=8))
def test_each_packed_token_sees_exactly_its_own_past(sequences):
    tree = PrefixTree(sequences)
    sees = np.zeros((tree.size, tree.size), bool)
    for node in tree.nodes:
        sees[node.start : node.subtree_end, node.start : node.end] = True
    for sequence, slots in zip(sequences, tree.slots, strict=True):
        assert tree.tokens[slots].tolist() == sequence.tolist()
        assert tree.positions[slots].tolist() == list(range(len(sequence)))
        for position, slot in enumerate(slots):
            assert np.flatnonzero(sees[slot, : slot + 1]).tolist() == slots[: position + 1].tolist()


@QUICK
@given(st.lists(st.tuples(SEQUENCE, SEQUENCE), max_size=12), st.integers(1, 150))
def test_a_plan_has_each_sample_once_and_keeps_to_the_budget(pairs, budget):
    items = {
        index: Trajectory(np.concatenate([prompt, reply]), len(prompt) + np.arange(len(reply)), 1.0)
        for index, (prompt, reply) in enumerate(pairs)
    }
    plan = plan_micro_batches(items, budget, shares_prefixes=True)
    assert sorted(index for members in plan for index in members) == list(items)
    for members in plan:
        assert len(members) == 1 or PrefixTree([items[index].inputs for index in members]).size <= budget
