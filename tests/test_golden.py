"""TransZero++ and TransZero against numbers recorded from the authors' PyTorch code, with dropout off."""

import json
from pathlib import Path

import jax
import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file

import transzero_jax as tz
from transzero_jax.inference import authors
from transzero_jax.methods import Batch
from transzero_jax.nn import Features
from transzero_jax.training.optimizer import descent

GOLDEN = Path(__file__).parent / "golden"


class Recording:
    def __init__(self, name):
        self.path = GOLDEN / f"transzero{name}.safetensors"
        self.tensors = load_file(self.path)
        settings = json.loads(safe_open(self.path, "np").metadata()["settings"])
        self.arguments = {
            "alpha": settings.get("alpha"),
            "heads": settings["decoder_heads"],
            "self_attention": settings["decoder_self_attention"],
            "normalize_vectors": settings["normalize_attribute_vectors"],
        }
        self.classifier = tz.from_authors(self.path, **self.arguments)
        weights = {key.removeprefix("lambda_"): v for key, v in settings.items() if key.startswith("lambda")}
        self.loss = tz.losses.composite(**weights)
        regions = self.tensors["input/features"].transpose(0, 2, 3, 1)
        self.batch = Batch(Features(regions, regions.mean((1, 2))), self.tensors["input/labels"], np.ones(4, bool))

    def group(self, prefix):
        return {key.removeprefix(prefix): value for key, value in self.tensors.items() if key.startswith(prefix)}

    def objective(self, params):
        outputs = self.classifier.model.apply({"params": params}, self.batch.inputs, self.classifier.table.matrix)
        total, terms = self.loss(outputs, self.batch.labels, self.classifier.seen)
        return total, (terms | {"total": total}, outputs)


@pytest.fixture(
    scope="module", params=["_pp_cub", *(pytest.param(x, marks=pytest.mark.slow) for x in ("_pp_sun", "_pp_deep", ""))]
)
def golden(request):
    return Recording(request.param)


def error(ours, theirs):
    return np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)


def test_outputs_losses_and_gradients(golden):
    gradients, (terms, outputs) = jax.jit(jax.grad(golden.objective, has_aux=True))(
        golden.classifier.variables["params"]
    )
    ours = {
        "output/scores": golden.classifier.score_features(golden.batch.inputs.regions),
        **{f"output/{name}_attributes": value for name, value in outputs.branches.items()},
        "output/avt_attention": outputs.attention.reshape(4, -1, 196),
    } | {f"loss/{name}": value for name, value in terms.items()}
    assert set(ours) == {key for key in golden.tensors if key.startswith(("output/", "loss/"))} - {"loss/adam_steps"}
    errors = {key: error(value, golden.tensors[key]) for key, value in ours.items()}
    assert max(errors.values()) < 1e-5, errors

    recorded = authors.convert(golden.group("grad/"), golden.classifier.method.flat)
    pairs = list(zip(jax.tree.leaves(gradients), jax.tree.leaves(recorded), strict=True))
    # A gradient that is zero but for rounding, such as that of a dead ReLU, is compared absolutely.
    worst = max(np.linalg.norm(a - b) / max(np.linalg.norm(b), 1e-3) for a, b in pairs)
    assert worst < 1e-3


@pytest.mark.slow
def test_ten_adam_steps(golden):
    optimizer = descent("adam", rate=1e-4, decay=1e-2, momentum=0.9)
    step = jax.jit(lambda state: tz.train_step(state, None, lambda p, _: (golden.objective(p)[0], {}), optimizer))
    state, losses = tz.TrainState.create(golden.classifier.variables["params"], optimizer), []
    for _ in range(10):
        state, terms = step(state)
        losses.append(terms["total"])
    recorded = golden.tensors["loss/adam_steps"]
    np.testing.assert_allclose(losses, recorded, rtol=1e-4)
    assert error(np.diff(losses), np.diff(recorded)) < 1e-3


@pytest.mark.slow
def test_a_mapping_and_a_pth_file_give_the_same_model(tmp_path):
    import torch

    golden = Recording("_pp_sun")
    state = {name: torch.tensor(value) for name, value in golden.group("state_dict/").items()}
    torch.save(state, tmp_path / "model.pth")
    for source in (state, tmp_path / "model.pth"):
        scores = tz.from_authors(source, **golden.arguments).score_features(golden.batch.inputs.regions)
        assert error(scores, golden.tensors["output/scores"]) < 1e-5


@pytest.mark.slow
def test_a_pth_file_runs_no_code(tmp_path):
    import torch

    class Creates:
        def __reduce__(self):
            return open, (str(tmp_path / "created"), "w")

    torch.save({"V": Creates()}, tmp_path / "model.pth")
    with pytest.raises(tz.InputError, match="model.pth is not a file of plain weights"):
        tz.from_authors(tmp_path / "model.pth")
    assert not (tmp_path / "created").exists()


def test_other_weights_are_refused():
    with pytest.raises(tz.InputError, match="has no 'att'"):
        tz.from_authors({"fc.weight": np.zeros((2, 2))})
