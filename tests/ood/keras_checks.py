"""The tests that import TensorFlow. `test_keras.py` runs them, apart from all the others."""

import os
import pickle
import random
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers
from PIL import Image

import errorbar as eb

RNG = np.random.default_rng(0)
X, NEW = (RNG.normal(size=(n, 6)).astype(np.float32) for n in (60, 11))
Y = np.arange(60) % 3
Dataset = tf.data.Dataset


@pytest.fixture(autouse=True)
def seeded():
    # Keras draws the seeds of its initializers from here.
    random.seed(0)


def fitted(net, detector, x=X, y=None):
    return eb.ood.fit(net, x, y, detector=detector, held_out=0)


def close(found, expected, tolerance=1e-5):
    np.testing.assert_allclose(found, expected, tolerance, tolerance)


def nearest(train, new):
    """What "dknn(k=1, normalise=False)" should give for these features."""
    return np.linalg.norm(np.asarray(new)[:, None] - np.asarray(train), axis=2).min(1)


def distance_at(layer):
    return eb.ood.DKNN(k=1, normalise=False, layers=layer)


def dense(x, layer):
    kernel, bias = layer.get_weights()
    return x @ kernel + bias


def mlp(*ending, **head):
    body = layers.Dense(8, "tanh", name="body")
    head = layers.Dense(**{"units": 3, "bias_initializer": "normal", "name": "head"} | head)
    return keras.Sequential([keras.Input((6,)), body, layers.Dropout(0.5), head, *ending])


def logits_of(net, x=NEW):
    return dense(np.tanh(dense(x, net.get_layer("body"))), net.get_layer("head"))


@pytest.fixture(scope="module")
def pytorch():
    return dict(np.load(os.environ["PYTORCH_ANSWERS"]))


def twin(pytorch, order):
    """The network of `ood_cases.small_cnn`, with a softmax in its head."""
    first = order == "channels_first"
    net = keras.Sequential(
        [
            keras.Input((2, 8, 8) if first else (8, 8, 2)),
            layers.Conv2D(6, 3, padding="same", data_format=order, name="0"),
            layers.BatchNormalization(1 if first else -1, epsilon=1e-5, name="1"),
            layers.ReLU(),
            layers.Conv2D(20, 3, 2, activation="relu", data_format=order, name="3"),
            layers.Dropout(0.5),
            layers.GlobalAveragePooling2D(order),
            layers.Dense(3, "softmax", name="8"),
        ]
    )
    for name in "0138":
        own = [w for key, w in pytorch.items() if key.startswith(f"weights/{name}.") and w.ndim]
        net.get_layer(name).set_weights(
            [w.transpose(2, 3, 1, 0) if w.ndim > 2 else w.T for w in own]
        )
    return net, [np.moveaxis(pytorch[k], 1, 1 if first else 3) for k in ("x", "held", "new")]


def test_the_same_weights_give_the_scores_of_pytorch(pytorch):
    net, (x, held, new) = twin(pytorch, "channels_last")
    found = eb.ood.compare(
        net, (x, pytorch["y"]), held, {"new": new}, detectors="all", held_out=held
    )
    expected = {k.removeprefix("scores/"): v for k, v in pytorch.items() if "scores/" in k}
    assert {"auto", "odin", "energy + adascale", "gram", "vim + fisher"} <= expected.keys()
    for name, scores in expected.items():
        np.testing.assert_allclose(found.scores(name)["new"], scores, 1e-4, 1e-4, err_msg=name)


def test_channels_may_come_first(pytorch):
    net, (x, held, new) = twin(pytorch, "channels_first")
    names = ["gram", "dknn + mean", "odin"]
    found = eb.ood.compare(
        net, (x, pytorch["y"]), held, {"new": new}, detectors=names, held_out=held
    )
    for name in names:
        close(found.scores(name)["new"], pytorch[f"scores/{name}"], 1e-4)


def test_a_size_that_the_model_refuses_is_refused(pytorch):
    net, (x, _, new) = twin(pytorch, "channels_last")
    monitor = fitted(keras.Model(net.inputs, net.outputs), "mls", x)  # Sequential checks no sizes.
    with pytest.raises(eb.InputError, match=r"expected shape=\(None, 8, 8, 2\)"):
        monitor.score(new[:, :7])


@pytest.mark.parametrize(
    "make",
    [
        mlp,
        lambda: mlp(activation="softmax"),
        lambda: mlp(layers.Softmax()),
        lambda: mlp(layers.Activation("log_softmax")),
    ],
)
def test_logits_are_found_behind_any_ending(make):
    net = make()
    close(fitted(net, "mls").read(NEW).logits, logits_of(net))


def test_a_sigmoid_is_two_classes():
    net = mlp(units=1, activation="sigmoid")
    close(fitted(net, "msp").score(NEW), -np.abs(logits_of(net))[:, 0])


def test_a_rectified_layer_is_no_head():
    net = mlp(activation="relu", bias_initializer=keras.initializers.Constant(9))
    with pytest.raises(eb.InputError, match="last linear layer"):
        fitted(net, "react", y=Y)


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
def test_mixed_precision_follows_single_precision(policy):
    net = mlp(activation="softmax")
    expected = fitted(net, "odin(epsilon=0.2, temperature=1)").score(NEW)
    for layer in net.layers:
        layer.dtype_policy = policy
    # bfloat16 has 8 bits, and the step itself moves these scores by about 0.5.
    close(fitted(net, "odin(epsilon=0.2, temperature=1)").score(NEW), expected, 0.03)


def test_a_nested_application_is_read_through_to_its_convolutional_head():
    backbone = keras.applications.MobileNet((32, 32, 3), 0.25, weights=None, classes=4)
    for layer in backbone.layers:  # Untrained, its signal would fade to nothing.
        if isinstance(layer, layers.DepthwiseConv2D):
            layer.kernel.assign(RNG.normal(size=layer.kernel.shape))
    net = keras.Sequential([keras.Input((32, 32, 3)), layers.Rescaling(1 / 255), backbone])
    x = RNG.integers(256, size=(3, 32, 32, 3), dtype=np.uint8)
    monitor = fitted(net, "mls", x)
    anatomy = monitor._reader.anatomy
    assert anatomy.head == f"{backbone.name}.conv_preds"
    ends = [f"{backbone.name}.conv_pw_{block}_relu" for block in (1, 3, 5, 11)]
    assert list(anatomy.stages) == ends
    p = net(x).numpy()
    assert np.ptp(p, axis=0).max() > 1e-3
    close(keras.ops.softmax(monitor.read(x).logits), p)


def test_odin_steps_in_the_units_of_a_model_that_rescales_bytes():
    inner = mlp()
    outer = keras.Sequential([keras.Input((6,)), layers.Rescaling(1 / 255), inner])
    expected = fitted(inner, "odin(epsilon=0.2, temperature=1)").score(NEW)
    close(fitted(outer, "odin(epsilon=0.2, temperature=1)").score(NEW * 255), expected)


@keras.saving.register_keras_serializable()
class Subclassed(keras.Model):
    """The head is made first, and one layer runs twice."""

    def __init__(self, **settings):
        super().__init__(**settings)
        self.head = layers.Dense(3, "softmax")
        self.blocks = [layers.Dense(6, "tanh"), layers.Dropout(0.5)]
        self.runs = 0

    def call(self, x, training=True):
        self.runs += 1
        once = self.blocks[0](x)
        return self.head(self.blocks[1](self.blocks[0](once), training=training))


class Decorated(Subclassed):
    @tf.function
    def call(self, x):
        return Subclassed.call(self, x, training=False)


class Untraceable(Subclassed):
    def call(self, x):
        return super().call(x * float(len(x.numpy()) > 0), training=False)


def built(kind):
    net = kind()
    net(X[:3])
    return net


@pytest.mark.parametrize("kind", [Subclassed, Decorated, Untraceable])
def test_a_subclassed_model_is_read_by_attribute_and_call(kind):
    def once(x):
        return np.tanh(dense(x, net.blocks[0]))

    net = built(kind)
    names = [layer.name for layer in eb.ood.layers(net, X)]
    assert names == ["blocks.0#0", "blocks.0#1", "blocks.1", "head"]
    close(fitted(net, distance_at("blocks.0#0")).score(NEW), nearest(once(X), once(NEW)))
    found = fitted(net, distance_at("blocks.0#1")).read(NEW)
    close(found.scores, nearest(once(once(X)), once(once(NEW))))
    close(found.logits, dense(once(once(NEW)), net.head))


def test_one_graph_serves_every_batch_size():
    net = built(Subclassed)
    monitor = fitted(net, "odin")
    expected, runs = monitor.score(X), net.runs
    for size in (1, 2, 7, 33):
        close(monitor.score(X[:size]), expected[:size])
    assert net.runs == runs


def test_the_model_is_left_as_it_was(tmp_path):
    def state():
        weights = [np.array(variable).tolist() for variable in net.variables]
        return net.get_config(), weights, [set(vars(layer)) for layer in net.layers]

    net = mlp(activation="softmax", activity_regularizer="l2")
    net.compile("sgd", "sparse_categorical_crossentropy")
    expected, before = net(NEW).numpy(), state()
    monitor = fitted(net, "odin + react")
    scores = monitor.score(NEW)
    with pytest.raises(eb.InputError, match=r"net failed on a batch of shape \(11, 5\)"):
        monitor.score(NEW[:, :5])
    with pytest.raises(ZeroDivisionError):
        fitted(eb.ood.Network(net, pool=lambda _: 1 / 0), distance_at("body"))
    assert state() == before
    assert not tf.config.functions_run_eagerly()
    assert (monitor.score(NEW) == scores).all()
    close(net.predict(NEW, verbose=0), expected)
    close(pickle.loads(pickle.dumps(net))(NEW), expected)

    monitor.save(tmp_path / "monitor")
    net.save(tmp_path / "net.keras")
    again = keras.saving.load_model(tmp_path / "net.keras")
    close(eb.ood.load(tmp_path / "monitor", again).score(NEW), scores)
    with pytest.raises(eb.InputError, match="computes something else"):
        eb.ood.load(tmp_path / "monitor", mlp())
    with pytest.raises(eb.InputError, match="no layer 'head'"):
        eb.ood.load(tmp_path / "monitor", mlp(name="other"))


def test_a_model_that_writes_to_its_variables_does_not_get_to():
    class Counting(layers.Layer):
        def build(self, shape):
            self.seen = self.add_weight(shape=(), initializer="zeros", trainable=False)

        def call(self, x):
            self.seen.assign_add(1.0)
            return x

    net = mlp(counting := Counting())
    before = float(counting.seen.numpy())
    fitted(net, "mls").score(NEW)
    assert float(counting.seen.numpy()) == before


@pytest.mark.parametrize("keyed", [False, True])
def test_several_inputs_are_matched_by_position_or_by_name(keyed):
    image, extra = keras.Input((4,), name="image"), keras.Input((2,), name="extra")
    head = layers.Dense(3, "softmax")
    inputs = {"image": image, "extra": extra} if keyed else [image, extra]
    net = keras.Model(inputs, head(layers.Concatenate()([image, extra])))
    named = {"extra": NEW[:, 4:], "image": NEW[:, :4]}
    monitor, labelled = fitted(net, "mls", named, Y[:11]), (named, Y[:11])
    forms = [named, labelled, Dataset.from_tensor_slices(named)]
    forms += [Dataset.from_tensor_slices(labelled).batch(4)]
    forms += [] if keyed else [[NEW[:, :4], NEW[:, 4:]], (NEW[:, :4], NEW[:, 4:])]
    for form in forms:
        close(monitor.read(form).logits, dense(NEW, head))


def test_padding_is_left_out_of_pooled_tokens_and_text_may_come_raw():
    words = np.array(list("abcdefg"))
    text = [" ".join(RNG.choice(words, size)) for size in RNG.integers(1, 9, 40)]
    tokens = layers.TextVectorization(vocabulary=words)
    embed = layers.Embedding(9, 5, mask_zero=True, name="embed")
    ending = layers.GlobalAveragePooling1D(), layers.Dense(3)
    net = keras.Sequential([keras.Input((), dtype="string"), tokens, embed, *ending])
    table = dict(zip(words, embed.get_weights()[0][2:], strict=True))
    means = np.array([np.mean([table[word] for word in line.split()], 0) for line in text])
    monitor = fitted(eb.ood.Network(net, batch_size=7), distance_at("embed"), text[:30])
    close(monitor.score(text[30:]), nearest(means[:30], means[30:]))
    close(monitor.score(Dataset.from_tensor_slices(text[30:])), nearest(means[:30], means[30:]))


def test_a_mask_may_be_an_input_and_lengths_may_vary():
    x, mask = keras.Input((None, 2), name="vectors"), keras.Input((None,), name="padding_mask")
    tokens = layers.Identity(name="tokens")(x)
    output = layers.Dense(3)(layers.GlobalMaxPooling1D()(tokens * mask[..., None]))
    net = keras.Model({"vectors": x, "padding_mask": mask}, output)
    train, new = X.reshape(-1, 3, 2), NEW.reshape(-1, 3, 2)
    real = np.tile([1.0, 1, 0], (60, 1))
    monitor = fitted(net, distance_at("tokens"), {"vectors": train, "padding_mask": real})
    for length in (1, 2, 1):
        found = monitor.score({"vectors": new[:, :length], "padding_mask": real[:11, :length]})
        close(found, nearest(train[:, :2].mean(1), new[:, :length].mean(1)))


def test_what_cannot_be_read_is_refused(monkeypatch):
    with pytest.raises(eb.InputError, match="not built"):
        fitted(Subclassed(), "mls")
    net = keras.Sequential([keras.Input((6,)), layers.Lambda(tf.stop_gradient), layers.Dense(3)])
    with pytest.raises(eb.InputError, match="no gradient"):
        fitted(net, "odin").score(NEW)
    monkeypatch.setattr(keras.config, "backend", lambda: "jax")
    with pytest.raises(eb.InputError, match="KERAS_BACKEND=tensorflow"):
        fitted(net, "mls")


class Batches(keras.utils.PyDataset):
    def __len__(self):
        return 3

    def __getitem__(self, index):
        rows = slice(20 * index, 20 * index + 20)
        return X[rows], Y[rows], np.ones(20)


@pytest.fixture(scope="module")
def monitors():
    """One model that declares its input's shape, and one that does not."""
    return [fitted(net, "mls") for net in (mlp(), built(Subclassed))]


def test_every_form_of_data_gives_the_same_rows(monitors):
    pairs, plain = Dataset.from_tensor_slices((X, Y)), Dataset.from_tensor_slices(X)
    labelled = [
        (tf.constant(X), tf.constant(Y)),
        pairs,
        pairs.batch(7).prefetch(1),
        Dataset.from_tensor_slices((X, np.eye(3)[Y], np.ones(60))),
        Dataset.from_tensor_slices({"image": X, "label": Y, "id": Y.astype(str)}).batch(6, True),
        Batches(),
    ]
    # Six rows of six numbers have the shape of neither one example nor an open batch.
    unlabelled = [tf.constant(X), plain, plain.batch(6, True).cache(), plain.batch(9).unbatch()]
    for monitor in monitors:
        expected = monitor.score(X)
        for form in labelled:
            close((found := monitor.read(form)).scores, expected)
            assert (found.labels == Y).all()
        for form in unlabelled:
            close(monitor.score(form), expected)


@pytest.mark.parametrize("kind", [tf.Variable, keras.Variable])
def test_a_variable_is_read_as_its_values(kind):
    net = mlp()
    found = fitted(net, "mahalanobis", kind(X), kind(Y, trainable=False)).score(kind(NEW))
    close(found, fitted(net, "mahalanobis", X, Y).score(NEW))


def test_images_reach_a_model_that_rescales_them_as_bytes(tmp_path):
    pixels = RNG.integers(256, size=(9, 6, 6, 1), dtype=np.uint8)
    for number, image in enumerate(pixels):
        Image.fromarray(image[..., 0]).save(tmp_path / f"{number}.png")
    body = [layers.Flatten(), layers.Dense(3)]
    net = keras.Sequential([keras.Input((6, 6, 1)), layers.Rescaling(1 / 255), *body])
    for network in (net, eb.ood.Network(net, images=eb.Images(size=6))):
        monitor = fitted(network, "energy", tmp_path)
        for x in (tmp_path, pixels, pixels[..., 0], pixels.repeat(3, axis=3)):
            close(monitor.read(x).logits, net(pixels))
    with pytest.raises(eb.InputError, match=r"how images are prepared.*size=6"):
        fitted(keras.Sequential([keras.Input((6, 6, 1)), *body]), "energy", tmp_path)


@pytest.mark.parametrize("family", ["ConvNeXt", "EfficientNetV2S"])
def test_images_reach_keras_applications_as_bytes(family, tmp_path):
    first = {
        "ConvNeXt": layers.Normalization(mean=[123.7, 116.3, 103.5], variance=[3410, 3263, 3292]),
        "EfficientNetV2S": layers.Rescaling(1 / 128, offset=-1),
    }[family]
    net = keras.Sequential([keras.Input((6, 6, 3)), first, layers.Flatten(), layers.Dense(3)])
    pixels = RNG.integers(256, size=(9, 6, 6, 3), dtype=np.uint8)
    for number, image in enumerate(pixels):
        Image.fromarray(image).save(tmp_path / f"{number}.png")
    close(fitted(net, "energy", tmp_path).read(tmp_path).logits, net(pixels))


def test_a_shuffled_generator_is_read_once_with_its_labels():
    def examples():
        passes.append(None)
        yield from zip(X, Y, strict=True)

    net, passes = mlp(), []
    signature = tf.TensorSpec((6,)), tf.TensorSpec((), tf.int64)
    data = Dataset.from_generator(examples, output_signature=signature).shuffle(60, seed=0)
    expected = fitted(net, "mahalanobis", X, Y).score(NEW)
    close(fitted(net, "mahalanobis", data).score(NEW), expected, 1e-3)
    assert len(passes) == 1


def test_scores_in_an_unknown_order_come_with_a_warning(monitors):
    data, monitor = Dataset.from_tensor_slices(X), monitors[0]
    racing = data.map(tf.identity, num_parallel_calls=2, deterministic=False)
    for shuffled in (data.shuffle(60).batch(8).prefetch(1), racing):
        with pytest.warns(eb.ErrorbarWarning, match="another order"):
            monitor.score(shuffled)
    for steady in (data.shuffle(60, reshuffle_each_iteration=False), data.shuffle(60).cache()):
        close(monitor.score(steady), monitor.score(np.array(list(steady))))


def test_endless_and_ragged_data_are_refused(monitors):
    class Endless(Batches):
        num_batches = None

    data, monitor = Dataset.from_tensor_slices(X).repeat(), monitors[0]
    filtered = data.filter(lambda _: True)
    for endless in (data, filtered.batch(4), Endless()):
        with pytest.raises(eb.InputError, match="never ends"):
            monitor.score(endless)
    close(monitor.score(filtered.take(9)), monitor.score(X[:9]))
    with pytest.raises(eb.InputError, match="dense tensors"):
        monitor.score(Dataset.from_tensors(tf.ragged.constant([[1.0], [2.0, 3.0]])))


@pytest.mark.parametrize("keyed", [False, True])
def test_a_set_is_split_by_class_and_renumbered(monitors, keyed):
    data = Dataset.from_tensor_slices({"x": X, "label": Y} if keyed else (X, Y))
    known, unknown = map(monitors[0].read, eb.ood.split_classes(data, [2, 0], renumber=True))
    close(known.scores, monitors[0].score(X[Y != 1]))
    close(unknown.scores, monitors[0].score(X[Y == 1]))
    assert (known.labels.tolist(), unknown.labels.tolist()) == ([1, 0] * 20, [1] * 20)
    with pytest.raises(eb.InputError, match="before batching"):
        eb.ood.split_classes(data.batch(4), [0])


def test_a_set_is_loaded_from_tensorflow_datasets(monitors, tmp_path, monkeypatch):
    tfds = pytest.importorskip("tensorflow_datasets")
    pytest.importorskip("importlib_resources")
    monkeypatch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True)
    features = {"x": tfds.features.Tensor(shape=(6,), dtype=np.float32), "label": np.int64}
    tfds.dataset_builders.store_as_tfds_dataset(
        "made_up",
        "1.0.0",
        tfds.features.FeaturesDict(features),
        {"test": Dataset.from_tensor_slices({"x": X, "label": Y})},
        data_dir=tmp_path,
        disable_shuffling=True,
    )
    found = monitors[0].read(eb.ood.dataset("tfds:made_up", "test", data_dir=tmp_path))
    close(found.scores, monitors[0].score(X))
    assert (found.labels == Y).all()
    with pytest.raises(eb.InputError, match="Unknown split"):
        eb.ood.dataset("tfds:made_up", "train", data_dir=tmp_path)
    monkeypatch.setitem(sys.modules, "tensorflow_datasets", None)
    with pytest.raises(ImportError, match=r"errorbar\[tfds\]"):
        eb.ood.dataset("tfds:made_up", "test")


def test_none_of_this_imported_torch():
    assert "torch" not in sys.modules
