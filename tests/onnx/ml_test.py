"""The linear models, SVMs, preprocessing and labels of ai.onnx.ml, against ONNX Runtime."""

import itertools
import json
import unittest

import commands
from ml_case import TRANSFORMS, MlCase, classifier, ml_model, ml_node
from model_case import by_onnxruntime, giving, ints, np, onnx

NUMBERS = [np.float32, np.float64, np.int32, np.int64]
KERNELS = ["LINEAR", "POLY", "RBF", "SIGMOID"]
make_node = onnx.helper.make_node


class LinearModels(MlCase):
    def test_regressor(self):
        nodes = [
            ml_node(
                "LinearRegressor",
                coefficients=self.reals(5 * targets),
                intercepts=self.reals(targets) if has_intercepts else None,
                targets=targets,
                post_transform=transform,
            )
            for targets, has_intercepts, transform in itertools.product((1, 3), (0, 1), TRANSFORMS)
        ]
        self.check(nodes, self.normal(9, 5), np.zeros((1, 5), np.float32) + 0.5)

    def test_classifier(self):
        for dtype in NUMBERS:
            nodes = [
                classifier(
                    "LinearClassifier",
                    coefficients=self.reals(5 * count),
                    intercepts=self.reals(count),
                    classlabels_ints=labels,
                    post_transform=transform,
                )
                for count, labels in [(1, [4, 2]), (2, [4, 2]), (4, [0, 1, 2, 3])]
                for transform in TRANSFORMS
            ]
            self.check(nodes, (2 * self.normal(20, 5)).astype(dtype))
        self.check(nodes, self.normal(5))

    def test_the_label_where_some_scores_are_nan(self):
        """An infinite feature meets a coefficient of 0, or another infinity."""
        nodes = []
        for classes in 2, 3:
            for rows in itertools.permutations([[0.0, 1.0], [1.0, 1.0], [-1.0, 0.0]], classes):
                shared = {"coefficients": np.ravel(rows), "classlabels_ints": [5, -1, 3][:classes]}
                nodes += [
                    classifier("LinearClassifier", intercepts=[0.0] * classes, **shared),
                    classifier("SVMClassifier", rho=[0.0], kernel_params=[0.0] * 3, **shared),
                ]
        points = [np.inf, -np.inf, np.nan, 0, 2]
        self.check(nodes, np.float32(list(itertools.product(points, points))))

    def test_sizes_that_do_not_fit(self):
        self.check_refused(ml_node("LinearRegressor", coefficients=[1.0] * 5, targets=2), "2 rows")
        self.check_refused(ml_node("LinearRegressor", coefficients=[1.0] * 4, targets=0), "0 rows")
        x = self.normal(2, 4)
        model = ml_model([ml_node("LinearRegressor", coefficients=[1.0] * 3)], {"x": x})
        self.assert_run_fails(model, [x], "rows of features")

    def test_an_unchecked_opset_is_refused(self):
        self.check_refused(ml_node("Binarizer"), "only up to opset 5", version=6)


class Svms(MlCase):
    def svc(self, counts, kernel="RBF", has_probabilities=False, **attributes):
        classes, pairs = len(counts), len(counts) * (len(counts) - 1) // 2
        if has_probabilities:
            attributes |= {"prob_a": self.reals(pairs), "prob_b": self.reals(pairs)}
        attributes = {
            "kernel_type": kernel,
            "kernel_params": [0.2, 0.3, 3.0],
            "vectors_per_class": counts,
            "support_vectors": self.reals(5 * sum(counts)),
            "coefficients": self.reals((classes - 1) * sum(counts)),
            "rho": (self.normal(pairs) / 4).tolist(),
            "classlabels_ints": range(classes, 0, -1),
        } | attributes
        return classifier("SVMClassifier", **attributes)

    def test_classifier(self):
        for counts in [3, 2], [2, 1, 3], [2, 3, 1, 4, 2]:
            nodes = [self.svc(counts, kernel, p) for kernel in KERNELS for p in (False, True)]
            nodes += [
                self.svc(counts, "RBF", p, post_transform=t) for t in TRANSFORMS for p in (0, 1)
            ]
            self.check(nodes, self.normal(30, 5), self.normal(1, 5))
        for dtype in NUMBERS[1:]:
            self.check([self.svc([2, 1, 3])], (2 * self.normal(9, 5)).astype(dtype))

    def test_classifier_without_support_vectors(self):
        nodes = [
            classifier(
                "SVMClassifier",
                coefficients=change(self.normal(5 * len(labels))).tolist(),
                rho=[0.1],
                kernel_params=[0.0] * 3,
                classlabels_ints=labels,
                post_transform=transform,
            )
            for labels in ([4, 2], [4, 2, 9])
            for change in (np.abs, np.negative)
            for transform in TRANSFORMS
        ]
        self.check(nodes, self.normal(30, 5))

    def test_regressor(self):
        nodes = [
            ml_node(
                "SVMRegressor",
                kernel_type=kernel,
                kernel_params=[0.2, 0.3, 2.0],
                n_supports=vectors,
                support_vectors=self.reals(5 * vectors) or None,
                coefficients=self.reals(vectors or 5),
                rho=[0.1],
                one_class=one_class,
            )
            for kernel, vectors, one_class in itertools.product(KERNELS, (0, 1, 7), (0, 1))
        ]
        self.check(nodes, self.normal(30, 5))

    def test_many_terms_that_cancel(self):
        node = self.svc([2000, 2000], coefficients=[1.0] * 2000 + [-1.0] * 2000)
        self.check([node], self.normal(20, 5))

    def test_features_far_from_zero(self):
        """In one cluster, and in two."""
        for signs in [1] * 6, [1, -1] * 3:
            centres = 1e4 * np.float32(signs)[:, None]
            node = self.svc(
                [2, 1, 3], support_vectors=(self.normal(6, 5) + centres).ravel().tolist()
            )
            x = self.normal(30, 5) + np.tile(centres, (5, 1))
            x[:3, 0] = np.inf, -3e38, np.nan
            self.check([node], x)

    def test_sizes_that_do_not_fit(self):
        for words, attributes in [
            ("vectors_per_class", {"vectors_per_class": [2**62, 2**62, 1]}),
            ("vectors_per_class", {"vectors_per_class": [-1, 1, 3]}),
            ("rho has 1", {"rho": [0.0]}),
            ("coefficients has 1", {"coefficients": [0.0]}),
            ("prob_a has 1", {"prob_a": [0.0], "prob_b": [0.0]}),
            ("2 labels for 3", {"classlabels_ints": [1, 2]}),
        ]:
            self.check_refused(self.svc([2, 1, 3], **attributes), words)


class Preprocessing(MlCase):
    def test_scaler_and_normalizer(self):
        for dtype in NUMBERS:
            x = (4 * self.normal(6, 5)).astype(dtype)
            x[1], x[2] = 0, -np.abs(x[2]) - 1
            for data in x, x[0]:
                nodes = [
                    ml_node("Scaler", offset=self.reals(n), scale=self.reals(n)) for n in (1, 5)
                ]
                nodes += [ml_node("Normalizer", norm=norm) for norm in ("MAX", "L1", "L2")]
                self.check(nodes, data)

    def test_a_scale_for_each_feature(self):
        x = self.normal(3, 1)
        model = ml_model([ml_node("Scaler", offset=[1.0, 2.0], scale=[1.0, 2.0])], {"x": x})
        self.assert_run_fails(model, [x], "offset")

    def test_imputer_and_binarizer(self):
        nodes = [
            ml_node(
                "Imputer", imputed_value_floats=self.reals(count), replaced_value_float=replaced
            )
            for count in (1, 3)
            for replaced in (np.nan, 2.0)
        ]
        self.check(nodes, np.float32([[1, np.nan, 2], [np.nan, 2, np.inf]]))
        node = ml_node("Imputer", imputed_value_int64s=[2**60 + 1, 8], replaced_value_int64=-1)
        self.check([node], ints([[-1, 3], [0, -1]]))
        self.check(
            [ml_node("Binarizer"), ml_node("Binarizer", threshold=1.0)], np.float32([0, 1, 2, -1])
        )

    def test_feature_extractor(self):
        for x, at in itertools.product(
            [
                self.normal(4),
                self.normal(3, 4).astype(np.float64),
                ints(range(24)).reshape(2, 3, 4),
            ],
            [ints(2), ints([[3, 0], [0, 1]])],
        ):
            nodes = [ml_node("ArrayFeatureExtractor", ["x", "at"])]
            self.assert_agrees(ml_model(nodes, {"x": x}, {"at": at}), [x])
            model = ml_model(nodes, {"x": x, "at": at})
            self.assert_agrees(model, [x, at])
        for wrong in -1, 4:
            self.assert_run_fails(model, [x, ints([[wrong]])], "out of range")

    def test_feature_vectorizer(self):
        inputs = {"a": self.normal(2, 3), "b": self.normal(2, 2), "c": self.normal(2, 2, 2)}
        node = ml_node("FeatureVectorizer", list(inputs), inputdimensions=[2, 4, 4])
        self.assert_agrees(ml_model([node], inputs), list(inputs.values()))
        self.check([ml_node("FeatureVectorizer", inputdimensions=[4])], ints([1, 2, 3]))

    def test_one_hot_encoder(self):
        for dtype in np.float32, np.float64, np.int64:
            x = np.array([[3, 1.5], [-2, 7]]).astype(dtype)
            self.check([ml_node("OneHotEncoder", cats_int64s=[3, -2, 1, 3])], x)
        strict = ml_node("OneHotEncoder", cats_int64s=[3, -2, 1], zeros=0)
        self.check([strict], ints([1, 3]))
        self.assert_run_fails(ml_model([strict], {"x": x}), [x], "none of the categories")

    def test_label_encoder(self):
        nodes = []
        for count in 1, 2, 5, 64, 100:
            keys = (2**60 + self.rng.permutation(120)[:count]).tolist()
            nodes.append(ml_node("LabelEncoder", keys_int64s=keys, values_floats=self.reals(count)))
            nodes.append(
                ml_node("LabelEncoder", keys_int64s=keys, values_int64s=keys[::-1], default_int64=5)
            )
        self.check(nodes, ints(range(-2, 122)).reshape(2, -1) + 2**60)

        keys, x = [2.5, np.nan, -np.inf, 0.0, 2.5], [-0.0, np.nan, 2.5, 7, -np.inf, np.inf]
        for version in 2, 4:
            node = ml_node("LabelEncoder", keys_floats=keys, values_int64s=range(5))
            self.check([node], np.float32(x), version=version)
        tensors = {"keys": keys, "values": self.reals(5), "default": [0.1]}
        tensors = {
            f"{name}_tensor": onnx.numpy_helper.from_array(np.array(v))
            for name, v in tensors.items()
        }
        self.check([ml_node("LabelEncoder", **tensors)], np.float64(x), version=4)


class Labels(MlCase):
    NAMES = ("cat", 'a "dog"\n', "émeu")

    def linear(self, outputs=("label", "scores"), **labels):
        weights = {"coefficients": self.reals(12), "intercepts": self.reals(3)}
        return classifier("LinearClassifier", outputs=outputs, **weights, **labels)

    def check_forms(self, nodes, x, forms, constants=None, version=3):
        """Turns ONNX Runtime's texts and maps into tensors by the metadata, which it gives."""
        model = ml_model(nodes, {"x": x}, constants, version)
        saved = self.scratch / "labels.fb"
        done = commands.run("npu-convert", self.save(model) / "model.onnx", "-o", saved)
        self.assertEqual(done.returncode, 0, done.stderr)
        metadata = json.loads(commands.run("npu-inspect", saved, "--json").stdout)["metadata"]
        names = [output.name for output in model.graph.output]
        self.assertEqual([metadata.get(f"npurt.form.{name}") for name in names], forms)
        lists = [json.loads(metadata.get(f"npurt.labels.{name}", "null")) for name in names]
        tensors = []
        for result, form, labels in zip(by_onnxruntime(model, {"x": x}), forms, lists, strict=True):
            if form == "zipmap":
                tensors.append(np.float32([[row[label] for label in labels] for row in result]))
            else:
                tensors.append(np.vectorize(labels.index)(result) if form else result)
        self.assert_agrees(model, [x], oracle=giving(*tensors))
        return lists

    def test_a_classifier_and_its_maps(self):
        x = self.normal(20, 4)
        nodes = [
            self.linear(classlabels_strings=self.NAMES),
            make_node("Cast", ["label"], ["cast"], to=onnx.TensorProto.STRING),
            make_node("Identity", ["cast"], ["y_label"]),
            ml_node("ZipMap", ["scores"], ["y_maps"], classlabels_strings=self.NAMES),
        ]
        self.assertEqual(self.check_forms(nodes, x, ["label", "zipmap"]), [list(self.NAMES)] * 2)
        nodes = [
            self.linear(["y_label", "scores"], classlabels_ints=[9, 2**60 + 1, -1]),
            ml_node("ZipMap", ["scores"], classlabels_int64s=[9, 2**60 + 1, -1]),
        ]
        self.assertEqual(self.check_forms(nodes, x, [None, "zipmap"]), [None, [9, 2**60 + 1, -1]])

    def test_npu_run_shows_each_rows_text(self):
        """As many rows as labels must not be taken for classes."""
        x = 4 * self.normal(3, 4)
        node = self.linear(["y_label", "y_scores"], classlabels_strings=["cat", "dog", "emu"])
        model = ml_model([node], {"x": x})
        texts = " ".join(f"'{text}'" for text in by_onnxruntime(model, {"x": x})[0])
        np.save(self.scratch / "x.npy", x)
        (self.scratch / "names.txt").write_text("a\nb\nc\n")
        command = "npu-run", self.save(model) / "model.onnx", "-i", self.scratch / "x.npy"
        for flags in [], ["--top", "1"], ["--labels", self.scratch / "names.txt"]:
            self.assertEqual(commands.run(*command, *flags).stdout.splitlines()[1].strip(), texts)
        outputs = json.loads(commands.run(*command, "--top", "1", "--json").stdout)["outputs"]
        self.assertEqual(["top" in output for output in outputs], [False, True])

    def test_labels_picked_from_lists_and_joined(self):
        sizes = onnx.numpy_helper.from_array(np.array(["big", "cat", "small"], object))
        nodes = [
            make_node("ArgMax", ["x"], ["best"], axis=1),
            make_node("Constant", [], ["sizes"], value=sizes),
            ml_node("ArrayFeatureExtractor", ["names", "best"], ["name"]),
            ml_node("ArrayFeatureExtractor", ["sizes", "best"], ["size"]),
            make_node("Concat", ["name", "size"], ["both"], axis=0),
            make_node("Reshape", ["both", "flat"], ["y"]),
            make_node("Equal", ["name", "size"], ["y_same"]),
        ]
        constants = {"names": np.array(self.NAMES, object), "flat": ints([-1])}
        self.check_forms(nodes, self.normal(9, 3), ["label", None], constants)

    def test_encoders(self):
        x, names = ints([[0, 1], [2, 7]]), self.NAMES
        texts = onnx.numpy_helper.from_array(np.array(names, object))
        other = onnx.numpy_helper.from_array(np.array(["other"], object))
        for version, op, attributes in [
            (1, "LabelEncoder", {"classes_strings": names}),
            (
                1,
                "CategoryMapper",
                {"cats_strings": names, "cats_int64s": [7, 0, 1], "default_string": "?"},
            ),
            (2, "LabelEncoder", {"keys_int64s": [7, 0, 1], "values_strings": names}),
            (
                4,
                "LabelEncoder",
                {"keys_int64s": [7, 0, 1], "values_tensor": texts, "default_tensor": other},
            ),
        ]:
            with self.subTest(op, version=version):
                nodes = [
                    ml_node(op, **attributes),
                    ml_node(
                        "CategoryMapper",
                        ["y"],
                        ["y_back"],
                        cats_strings=names[1:],
                        cats_int64s=[5, 6],
                        default_string="-",
                        default_int64=-4,
                    ),
                    ml_node("OneHotEncoder", ["y"], ["y_hot"], cats_strings=names[::-1]),
                ]
                labels = self.check_forms(nodes, x, ["label", None, None], version=version)[0]
                self.assertEqual(labels[:3], list(names))

    def test_other_uses_of_texts_and_maps_are_refused(self):
        x = {"x": self.normal(2, 4)}
        first = self.linear(classlabels_strings=self.NAMES)
        maps = ml_node("ZipMap", ["scores"], ["maps"], classlabels_strings=self.NAMES)
        for nodes, words in [
            (
                [make_node("Cast", ["label"], ["y"], to=onnx.TensorProto.INT64)],
                "Cast cannot take these texts",
            ),
            ([make_node("Add", ["label", "label"], ["y"])], "Add cannot take these texts"),
            ([make_node("Gather", ["x", "label"], ["y"])], "Gather cannot take these texts"),
            (
                [ml_node("LabelEncoder", ["label"], keys_int64s=[0], values_int64s=[1])],
                "keys are texts",
            ),
            ([maps, make_node("Neg", ["maps"], ["y"])], "only be an output"),
        ]:
            self.assert_refused(ml_model([first, *nodes], x), words)
        node = ml_node("OneHotEncoder", cats_strings=self.NAMES)
        model = ml_model([node], {"x": np.array(self.NAMES, object)})
        self.assert_refused(model, "1 blocker", "'x'", "strings are not supported")


if __name__ == "__main__":
    unittest.main()
