"""Tree ensembles against ONNX Runtime, on random trees; and the refusal of damaged ones."""

import itertools
import unittest
from collections import defaultdict

from ml_case import TRANSFORMS, MlCase, classifier, ml_model, ml_node
from model_case import by_reference, giving, np, onnx

ORDERS = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT"]
MODES = [*ORDERS, "BRANCH_EQ", "BRANCH_NEQ"]
FEATURES = 4
# Thresholds and features are among these, so that rows land on each side of a split, and on it.
POINTS = [-np.inf, -2.5, -1, -1e-45, -0.0, 0.0, 1e-45, 0.1, 1, 1.0000001, 2, 3, np.inf]
# ONNX's reference takes a 0 for the end of a set.
MEMBERS = [point for point in POINTS if point != 0]


def tensor(numbers, dtype):
    return onnx.numpy_helper.from_array(np.array(numbers, dtype))


def numbered(trees, prefix):
    """A split is (mode, feature, value, NaN passes, passed, failed), and a leaf its weights."""
    lists = defaultdict(list)

    def add(tree, node, ids):
        at, own = len(lists["nodes_modes"]), next(ids)
        is_leaf = isinstance(node, dict)
        names = "treeids nodeids modes featureids values missing_value_tracks_true"
        entries = (tree, own, *(("LEAF", 0, 0.0, 0) if is_leaf else node[:4]), 0, 0)
        for name, entry in zip(
            [*names.split(), "truenodeids", "falsenodeids"], entries, strict=True
        ):
            lists[f"nodes_{name}"].append(float(entry) if name == "values" else entry)
        if is_leaf:
            for target, weight in node.items():
                vote = {"treeids": tree, "nodeids": own, "ids": target, "weights": float(weight)}
                for name, entry in vote.items():
                    lists[f"{prefix}_{name}"].append(entry)
        else:
            lists["nodes_truenodeids"][at] = add(tree, node[4], ids)
            lists["nodes_falsenodeids"][at] = add(tree, node[5], ids)
        return own

    for tree, root in enumerate(trees):
        add(tree, root, itertools.count())
    return dict(lists)


def indexed(trees, dtype):
    """The same trees for TreeEnsemble. A value may be a list of members."""
    lists = defaultdict(list)

    def add(node):
        if isinstance(node, dict):
            ((target, weight),) = node.items()
            lists["leaf_targetids"].append(target)
            lists["leaf_weights"].append(weight)
            return len(lists["leaf_weights"]) - 1
        at, (mode, feature, value, nan_passes, *children) = len(lists["nodes_modes"]), node
        if mode == "BRANCH_MEMBER":
            lists["membership_values"] += [*value, np.nan]
        lists["nodes_modes"].append([*MODES, "BRANCH_MEMBER"].index(mode))
        lists["nodes_featureids"].append(feature)
        lists["nodes_splits"].append(0 if mode == "BRANCH_MEMBER" else value)
        lists["nodes_missing_value_tracks_true"].append(nan_passes)
        for side, child in zip(("true", "false"), children, strict=True):
            lists[f"nodes_{side}leafs"].append(int(isinstance(child, dict)))
            lists[f"nodes_{side}nodeids"].append(0)
        for side, child in zip(("true", "false"), children, strict=True):
            lists[f"nodes_{side}nodeids"][at] = add(child)
        return at

    lists["tree_roots"] = [add(root) for root in trees]
    for name in lists.keys() & {"nodes_splits", "leaf_weights", "membership_values", "nodes_modes"}:
        lists[name] = tensor(lists[name], np.uint8 if name == "nodes_modes" else dtype)
    return dict(lists)


def regressor(trees, targets=1, **attributes):
    attributes = numbered(trees, "target") | attributes
    return ml_node("TreeEnsembleRegressor", n_targets=targets, **attributes)


def tree_classifier(trees, labels, **attributes):
    attributes |= numbered(trees, "class")
    return classifier("TreeEnsembleClassifier", classlabels_int64s=labels, **attributes)


class TreeCase(MlCase):
    def rows(self, dtype=np.float32, count=150):
        return self.rng.choice([*POINTS, np.nan, 0.5], (count, FEATURES)).astype(dtype)

    def weight(self, low=-1):
        return float(np.float32(self.rng.uniform(low, 1)))

    def tree(self, leaf, modes=ORDERS, depth=4, is_root=True):
        rng = self.rng
        if depth == 0 or (not is_root and rng.random() < 0.2):
            return leaf()
        mode = str(rng.choice(modes))
        value = rng.choice(MEMBERS, 4).tolist() if "MEMBER" in mode else rng.choice(POINTS)
        children = (self.tree(leaf, modes, depth - 1, False) for _ in range(2))
        return (mode, int(rng.integers(FEATURES)), value, int(rng.integers(2)), *children)

    def trees(self, count, leaf=None, modes=ORDERS):
        return [self.tree(leaf or (lambda: {0: self.weight()}), modes) for _ in range(count)]

    def some_of(self, targets, low=-1, least=0):
        """Makes leaves that have weights for a few of the targets."""
        rng = self.rng
        return lambda: {
            int(target): self.weight(low)
            for target in rng.permutation(targets)[: rng.integers(least, targets + 1)]
        }


class Regressors(TreeCase):
    def test_each_mode_with_nan_and_infinity(self):
        for dtype in np.float32, np.float64:
            nodes = [regressor(self.trees(11, modes=[mode])) for mode in MODES]
            nodes.append(regressor([*self.trees(30, modes=MODES), {0: 0.5}]))
            nodes.append(regressor([(mode, 0, np.nan, 1, {0: 1}, {0: 8}) for mode in MODES]))
            self.check(nodes, self.rows(dtype), self.rows(dtype, 1), self.rows(dtype, 0))

    def test_aggregates_transforms_and_base_values(self):
        nodes = [
            regressor(
                self.trees(count, self.some_of(targets, least=int(targets == 1))),
                targets,
                aggregate_function=aggregate,
                post_transform=transform,
                base_values=self.reals(targets) if count > 2 else None,
            )
            for aggregate in ("SUM", "AVERAGE", "MIN", "MAX")
            for transform in TRANSFORMS
            for count, targets in [(2, 3), (9, 3), (9, 1)]
        ]
        self.check(nodes, self.rows())

    def test_probit(self):
        leaves = [{0: p, 1: 1 - p} for p in (0.001, 0.3, 0.6, 0.97)]
        tree = ("BRANCH_LT", 0, 0, 0, *(("BRANCH_LT", 1, 0, 0, *leaves[i : i + 2]) for i in (0, 2)))
        self.check([regressor([tree], 2, post_transform="PROBIT")], self.rows())

    def test_double_thresholds_and_weights(self):
        lists = numbered(self.trees(12, modes=MODES), "target")
        for name in "nodes_values", "target_weights":
            lists[f"{name}_as_tensor"] = tensor(lists.pop(name), np.float64)
        base = tensor([0.25], np.float64)
        node = ml_node("TreeEnsembleRegressor", n_targets=1, base_values_as_tensor=base, **lists)
        self.check([node], self.rows(np.float64))

    def test_floats_meet_double_thresholds_exactly(self):
        trees = [(mode, 0, 0.1, 0, {0: 2**i}, {0: 0}) for i, mode in enumerate(MODES)]
        lists = numbered(trees, "target")
        lists["nodes_values_as_tensor"] = tensor(lists.pop("nodes_values"), np.float64)
        above = np.float32(0.1)
        x = np.array([[above], [np.nextafter(above, np.float32(0))]])
        node = ml_node("TreeEnsembleRegressor", n_targets=1, **lists)
        self.check([node], x, oracle=giving(np.float32([[4 + 8 + 32], [1 + 2 + 32]])))

    def test_chains_of_categories(self):
        def chain(feature, members, passed, failed):
            for member in members:
                failed = ("BRANCH_EQ", feature, member, int(member == 2), passed, failed)
            return failed

        inner = chain(1, [1, 2, 0], {0: 1}, {0: 2})
        other = chain(1, [1, 2, 0], {0: 1}, {0: 4})
        trees = [chain(0, [3, 1], inner, chain(0, [2, 0], other, chain(2, [3], other, {0: 8})))]
        self.check([regressor(trees)], self.rows(count=900), oracle=by_reference)

    def test_a_deep_tree(self):
        self.check([comb(3000)], np.float32([[-1], [0.5], [1500.5], [1e9]]))


def comb(depth):
    """Its split i sends what is at most i to a leaf of that weight."""
    nodes = range(2 * depth + 1)
    leaves = [*nodes[1::2], nodes[-1]]
    return ml_node(
        "TreeEnsembleRegressor",
        n_targets=1,
        nodes_treeids=[0] * len(nodes),
        nodes_nodeids=nodes,
        nodes_featureids=[0] * len(nodes),
        nodes_values=[float(i // 2) for i in nodes],
        nodes_modes=["BRANCH_LEQ", "LEAF"] * depth + ["LEAF"],
        nodes_truenodeids=[i + 1 for i in nodes],
        nodes_falsenodeids=[i + 2 for i in nodes],
        target_treeids=[0] * len(leaves),
        target_nodeids=leaves,
        target_ids=[0] * len(leaves),
        target_weights=[float(i // 2) for i in leaves],
    )


class Classifiers(TreeCase):
    def test_many_classes(self):
        labels = [7, 3, 11]
        boosted = [self.tree(lambda i=i: {i % 3: self.weight()}) for i in range(12)]
        nodes = [
            tree_classifier(trees, labels, post_transform=transform, base_values=base)
            for trees in (boosted, boosted[:2], self.trees(2, self.some_of(3, least=1)))
            for transform in TRANSFORMS
            for base in (None, self.reals(3))
        ]
        for dtype in np.float32, np.float64:
            self.check(nodes, self.rows(dtype))

    def test_two_classes(self):
        leaves = [
            *(lambda c=c, low=low: {c: self.weight(low) / 3} for c in (0, 1) for low in (-1, 0)),
            *(self.some_of(2, low, least) for low in (-1, 0) for least in (0, 2)),
        ]
        for leaf in leaves:
            # With one base value, a row that gives class 1 no weight has a score unwritten.
            bases = [None, [0.1, -0.2], *([] if leaf in (leaves[4], leaves[6]) else [[0.1]])]
            nodes = [
                tree_classifier(
                    self.trees(3, leaf), [5, 9], post_transform=transform, base_values=base
                )
                for transform in TRANSFORMS
                for base in bases
            ]
            self.check(nodes, self.rows())

    def test_a_tied_vote_falls_as_in_onnx_runtime(self):
        trees = self.trees(100, lambda: {0: self.rng.integers(2) / 100})
        self.check([tree_classifier(trees, [0, 1])], self.rows(count=400))

    def test_integer_features(self):
        trees = self.trees(5, self.some_of(3, 0, 3), MODES)
        for dtype in np.int32, np.int64:
            x = self.rng.integers(-3, 4, (40, FEATURES)).astype(dtype)
            self.check([tree_classifier(trees, [0, 1, 2])], x)


class Ensembles(TreeCase):
    def ensemble(self, modes, dtype, targets=3, **attributes):
        trees = self.trees(9, lambda: {int(self.rng.integers(targets)): self.weight()}, modes)
        return ml_node("TreeEnsemble", n_targets=targets, **indexed(trees, dtype), **attributes)

    def test_aggregates_and_transforms(self):
        for dtype in np.float32, np.float64:
            nodes = [
                self.ensemble(
                    MODES, dtype, targets, aggregate_function=aggregate, post_transform=transform
                )
                for aggregate in range(4)
                for transform in range(4)
                for targets in (1, 3)
            ]
            self.check(nodes, self.rows(dtype), version=5)

    def test_sets(self):
        for dtype in np.float32, np.float64:
            nodes = [self.ensemble(["BRANCH_MEMBER", "BRANCH_LT"], dtype) for _ in range(3)]
            # ONNX Runtime refuses members that are not whole numbers.
            self.check(nodes, self.rows(dtype), version=5, oracle=by_reference)
            splits = [
                ("BRANCH_MEMBER", 0, [3, -1, 40, 0], nan, {0: 1 + nan}, {0: 0}) for nan in (0, 1)
            ]
            node = ml_node("TreeEnsemble", n_targets=1, **indexed(splits, dtype))
            self.check([node], np.array([[3, -1, 40, 0, 2, 41, np.nan]], dtype).T, version=5)


class Damage(TreeCase):
    TREE = ("BRANCH_LEQ", 0, 0, 0, ("BRANCH_LEQ", 1, 0, 0, {0: 1}, {0: 2}), {0: 3})

    def test_numbered_trees(self):
        for name, at, entry, words in [
            ("nodes_truenodeids", 1, 0, "cycle"),
            ("nodes_falsenodeids", 1, 1, "cycle"),
            ("nodes_falsenodeids", 0, 5, "has no node 5"),
            ("nodes_truenodeids", 0, -1, "has no node -1"),
            ("nodes_nodeids", 2, 1, "two nodes 1"),
            ("nodes_featureids", 0, -1, "the feature -1"),
            ("nodes_featureids", 0, 2**32, "the feature 4294967296"),
            ("nodes_modes", 0, "BRANCH", "no mode 'BRANCH'"),
            ("target_ids", 0, 1, "the target 1"),
            ("target_ids", 0, -1, "the target -1"),
            ("target_treeids", 0, 1, "tree 1 has no node"),
        ]:
            with self.subTest(name, entry=entry):
                entries = numbered([self.TREE], "target")[name]
                entries[at] = entry
                self.check_refused(regressor([self.TREE], **{name: entries}), words)
        self.check_refused(regressor([self.TREE], nodes_featureids=[0]), "has 1 entries, not 5")
        self.check_refused(regressor([self.TREE], 2**40), "targets")
        self.check_refused(regressor([self.TREE], base_values=[1.0, 2.0]), "base")
        self.check_refused(comb(200_000), "more than 10000 deep")

    def test_indexed_trees(self):
        for name, entries, words in [
            ("nodes_truenodeids", [0, 0], "cycle"),
            ("nodes_truenodeids", [2, 0], "the node 2"),
            ("nodes_falsenodeids", [3, 1], "the leaf 3"),
            ("tree_roots", [2], "no node 2"),
            ("tree_roots", [-1], "no node -1"),
            ("leaf_targetids", [0, 0, 1], "the target 1"),
            ("nodes_modes", tensor([0, 7], np.uint8), "no mode 7"),
            ("nodes_modes", tensor([0, 6], np.uint8), "no set for node 1"),
        ]:
            with self.subTest(name, words=words):
                lists = indexed([self.TREE], np.float32) | {name: entries}
                self.check_refused(ml_node("TreeEnsemble", n_targets=1, **lists), words, version=5)

    def test_shared_nodes_cost_no_more_than_they_must(self):
        """Both sides of each split lead to the next, so there are 2 ** 99 paths."""
        ladder = {
            name: [0] * 100 for name in ("nodes_featureids", "nodes_trueleafs", "nodes_falseleafs")
        }
        for side in "true", "false":
            ladder[f"nodes_{side}leafs"][-1] = 1
            ladder[f"nodes_{side}nodeids"] = [*range(1, 100), int(side == "true")]
        ladder |= {
            "nodes_modes": tensor([0] * 100, np.uint8),
            "nodes_splits": tensor([0] * 100, np.float32),
            "leaf_targetids": [0, 0],
            "leaf_weights": tensor([3, 5], np.float32),
            "n_targets": 1,
        }
        node, x = ml_node("TreeEnsemble", tree_roots=[0, 0], **ladder), np.float32([[-1], [1]])
        self.check([node], x, version=5, oracle=giving(np.float32([[10], [6]])))
        many = ml_node("TreeEnsemble", tree_roots=[0] * 1000, **ladder)
        self.check_refused(many, "share their nodes", version=5)

    def test_rows_that_lack_a_feature(self):
        x = self.normal(3, 1)
        self.assert_run_fails(ml_model([regressor([self.TREE])], {"x": x}), [x], "read 2 features")


if __name__ == "__main__":
    unittest.main()
