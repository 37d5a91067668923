import numpy as np
import pytest

import hloom

tf = pytest.importorskip("tensorflow")
keras = pytest.importorskip("keras")
layers = keras.layers

RANDOM = np.random.default_rng(0)
TOKENS = [np.array([[3, 1, 4, 1, 5, 0], [2, 7, 0, 0, 0, 0]], np.int32)]
DEEP = 2e-4
"""Rounding errors add up over a hundred layers, and differently under Winograd's method."""


def normal(*dims):
    return RANDOM.standard_normal(dims, np.float32)


def randomized(model):
    """Fresh biases and norms are all 0 or 1, which would hide mistakes."""
    for weight in model.weights:
        if weight.ndim == 1 and weight.dtype == "float32":
            weight.assign(weight * 0.8 + abs(normal(*weight.shape)) * 0.1)
    return model


@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("ResNet50", 32),
        ("MobileNetV2", 32),
        ("EfficientNetB0", 32),
        ("DenseNet121", 32),
        ("InceptionV3", 75),
    ],
)
def test_keras_applications(judge, name, size):
    model = getattr(keras.applications, name)(
        weights=None, input_shape=(size, size, 3), classes=10, classifier_activation=None
    )
    for layer in model.layers:
        if isinstance(layer, layers.BatchNormalization):
            layer.momentum = 0  # One pass then fits the statistics, and no layer's signal dies out.
            layer.beta.assign_add(
                np.ones(layer.beta.shape)
            )  # Or the net magnifies rounding errors.
    images = normal(8, size, size, 3) * 50
    randomized(model)(images, training=True)
    assert np.ptp(model(images), axis=0).min() > 0.01
    judge.frozen(model, [images[:2]], tolerance=DEEP)


@pytest.mark.parametrize("lowered", [True, False])
@pytest.mark.filterwarnings("ignore:.*mask")
def test_recurrent_layers(judge, lowered):
    stack = [
        keras.Input((6,), dtype="int32"),
        layers.Embedding(10, 4, mask_zero=True),
        layers.Bidirectional(layers.LSTM(5, return_sequences=True)),
        layers.GRU(3, return_sequences=True, go_backwards=True),
        layers.SimpleRNN(2),
    ]
    judge.frozen(randomized(keras.Sequential(stack)), TOKENS, lowered=lowered)


def test_a_transformer_encoder(judge):
    tokens = keras.Input((6,), dtype="int32")
    x = layers.Embedding(10, 16, mask_zero=True)(tokens)
    for is_causal in False, True:
        attended = layers.MultiHeadAttention(4, 8, dropout=0.1)(x, x, use_causal_mask=is_causal)
        x = layers.LayerNormalization()(layers.Add()([x, attended]))
        x = layers.LayerNormalization()(x + layers.Dense(16)(layers.Dense(32, "gelu")(x)))
    model = keras.Model(tokens, [x, layers.Dense(3, "softmax")(layers.GlobalAveragePooling1D()(x))])
    judge.frozen(randomized(model), TOKENS)


def test_a_decoder_of_images(judge):
    stack = [
        keras.Input((5, 5, 4)),
        layers.Conv2DTranspose(8, 3, 2, "same"),
        layers.GroupNormalization(2),
        layers.PReLU(),
        layers.UpSampling2D(),
        layers.SeparableConv2D(4, 3, dilation_rate=2, activation="hard_silu"),
        layers.Cropping2D(3),
        layers.UpSampling2D(interpolation="bilinear"),
        layers.AveragePooling2D(3, 2, "same"),
    ]
    judge.frozen(randomized(keras.Sequential(stack)), [normal(2, 5, 5, 4)])


def test_the_advice_for_a_saved_model_works(judge, tmp_path, monkeypatch):
    model = randomized(keras.Sequential([keras.Input((4,), name="x"), layers.Dense(3, "tanh")]))
    model.export(str(tmp_path / "saved"), verbose=False)
    with pytest.raises(hloom.HloomError, match="is a SavedModel") as caught:
        hloom.load(tmp_path / "saved")
    monkeypatch.chdir(tmp_path)
    exec("if True:" + str(caught.value).partition("\n")[2], {})
    x = normal(2, 4)
    judge.compare(hloom.compile(hloom.load("frozen.pb", inputs={"x": (2, 4)}))(x), [model(x)])
