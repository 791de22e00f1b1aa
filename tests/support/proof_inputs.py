"""A 32 GiB PoRep input with the structure that Curio sends: JSON whose Phase1Out is base64 of JSON Merkle paths.

The counts and field names are those of SealCommitPhase1Output in rust-fil-proofs. Every hash is random, and repeats
only where a real proof has the same node twice, so the input compresses as a real one should.
"""

import base64
import json
from functools import cache
from itertools import cycle, islice
from random import Random

NODE_COUNT = 2**30
LAYER_COUNT = 11
PARTITION_COUNT, CHALLENGES_PER_PARTITION = 10, 18
DRG_DEGREE, EXPANDER_DEGREE = 6, 8
LABELING_PARENT_COUNT = 37  # a node's parents, repeated to this length


def make_porep_input(seed=0, partition_count=PARTITION_COUNT):
    """Return about 5.1 MB for each partition."""
    sector = _Sector(seed)
    partitions = [[sector.prove_challenge() for _ in range(CHALLENGES_PER_PARTITION)] for _ in range(partition_count)]
    output = {"registered_proof": "StackedDrg32GiBV1_1", "vanilla_proofs": {"StackedDrg32GiBV1": partitions}}
    output |= {name: sector.get_hash(name) for name in ("comm_r", "comm_d", "replica_id", "seed", "ticket")}
    phase1_output = base64.b64encode(_encode_json(output)).decode()
    return _encode_json({"SectorNum": seed, "Phase1Out": phase1_output, "SectorSize": 32 * NODE_COUNT})


def _encode_json(value):
    return json.dumps(value, separators=(",", ":")).encode()


class _Sector:
    def __init__(self, seed):
        self._random = Random(seed)
        self.get_hash = cache(self._generate_hash)

    def prove_challenge(self):
        node = self._random.randrange(NODE_COUNT // 1024, NODE_COUNT)
        drg_parents = [node - 1, *(self._sample_drg_parent(node) for _ in range(DRG_DEGREE - 1))]
        expander_parents = [self._random.randrange(NODE_COUNT) for _ in range(EXPANDER_DEGREE)]
        labeling_proofs = []
        for layer in range(1, LAYER_COUNT + 1):
            labels = [self.get_hash("label", layer, parent) for parent in drg_parents]
            labels += [self.get_hash("label", layer - 1, parent) for parent in expander_parents if layer > 1]
            parents = list(islice(cycle(labels), LABELING_PARENT_COUNT))
            labeling_proofs.append({"parents": parents, "layer_index": layer, "node": node})
        data_path = {"path": {"path": self._build_path("d", node, arity=2, depth=30)}}
        return {
            "comm_d_proofs": {"data": {"Single": self._get_root_and_leaf("d", node) | data_path}},
            "comm_r_last_proof": self._prove_inclusion("r", node),
            "replica_column_proofs": {
                "c_x": self._prove_column(node),
                "drg_parents": list(map(self._prove_column, drg_parents)),
                "exp_parents": list(map(self._prove_column, expander_parents)),
            },
            "labeling_proofs": labeling_proofs,
            "encoding_proof": labeling_proofs[-1],
        }

    def _generate_hash(self, *_key):
        """A field element of 254 bits, little-endian."""
        return list(self._random.getrandbits(254).to_bytes(32, "little"))

    def _sample_drg_parent(self, node):
        """Bucket sampling: the logarithm of the distance is uniform."""
        max_distance = min(node, 2 ** self._random.randint(1, node.bit_length()))
        return node - self._random.randint(max_distance // 2, max_distance)

    def _prove_column(self, node):
        rows = [self.get_hash("label", layer, node) for layer in range(1, LAYER_COUNT + 1)]
        column = {"index": node, "rows": rows, "_h": None}
        return {"column": column, "inclusion_proof": self._prove_inclusion("c", node)}

    def _prove_inclusion(self, tree, node):
        path = self._build_path(tree, node, arity=8, depth=10)
        paths = {"base_proof": {"path": path[:-1]}, "sub_proof": {"path": path[-1:]}}
        return {"data": {"Sub": paths | self._get_root_and_leaf(tree, node)}}

    def _get_root_and_leaf(self, tree, node):
        return {"root": self.get_hash(tree), "leaf": self.get_hash(tree, 0, node)}

    def _build_path(self, tree, node, arity, depth):
        path = []
        for level in range(depth):
            node, index = divmod(node, arity)
            hashes = [self.get_hash(tree, level, node * arity + each) for each in range(arity) if each != index]
            path.append({"hashes": hashes, "index": index})
        return path
