"""Tiny bags, models and training sets, with every setting that a test relies on stated."""

import numpy as np
import torch

from slidegate.features.bags import Bag
from slidegate.models.batch import Batch
from slidegate.models.classifier import Classifier
from slidegate.models.interface import Blueprint, Targets
from slidegate.study.learning import Model, Training
from slidegate.study.scheme import Scheme
from slidegate.training.examples import Examples, HeldBag
from slidegate.training.objective import Objective

torch.set_num_threads(1)

FEATURES = 6
GLIOMA = Scheme.model_validate("who2021-glioma")
SHALLOW = Scheme.model_validate(
    {"base": "who2021-glioma", "tasks": {name: {"blocks": 1} for name in GLIOMA.tasks}}
)
MODEL = {
    "name": "m3c2",
    "width": 32,
    "dropout": 0,
    "magnification": "both",
    "penalty": 0.1,
    "fusion": "disentangle",
    "disentanglement": 1,
    "disentanglement_form": "full",
    "pooling": "attention",
    "graph_alpha": 0.1,
    "label_correlation": 0.1,
    "confidence": 0.1,
    "modulation": "guided",
}
TRAINING = {
    "seed": 0,
    "epochs": 3,
    "batch_size": 4,
    "learning_rate": 1e-3,
    "weight_decay": 1e-5,
    "warmup_epochs": 1,
    "patience": None,
    "tolerance": 0,
    "feature_dropout": 0,
    "averaging_epochs": 0,
    "precision": "float32",
}
# A tumour of each diagnosis, as class numbers.
TUMOURS = {
    "idh": [0, 1, 1, 1],
    "codel": [0, 0, 0, 1],
    "cdkn": [1, 1, 0, 0],
    "nmp": [1, 1, 0, 0],
    "diagnosis": [0, 1, 2, 3],
}


def blueprint(scheme=SHALLOW, **settings):
    model = Model(**MODEL | settings)
    context = model.magnification == "both"
    return Blueprint(scheme=scheme, settings=model, features=FEATURES, context=context)


def training(**settings):
    return Training(**TRAINING | settings)


def classifier(scheme=SHALLOW, **settings):
    """Untrained, but with a graph that links its markers and no weights left at zero."""
    torch.manual_seed(0)
    built = Classifier(blueprint(scheme, **settings))
    built.model.prepare(targets(4, scheme).labels)
    with torch.no_grad():
        for parameter in built.parameters():
            if not parameter.any():
                parameter.normal_(std=0.1)
    return built


def bag(size, seed=0, shift=0.0):
    random = np.random.default_rng([size, seed])
    features, context = (random.normal(size=(n, FEATURES)) + shift for n in (size, -(-size // 4)))
    return Bag(features.astype(np.float16), context.astype(np.float16), np.arange(size) // 4)


def batch(*sizes):
    return Batch.of([bag(size, seed) for seed, size in enumerate(sizes)])


def labels(count, scheme=SHALLOW):
    return {task: np.resize(TUMOURS.get(task, [0, 1]), count) for task in scheme.learnt}


def targets(count, scheme=SHALLOW, **changed):
    return Targets({t: torch.tensor(v) for t, v in (labels(count, scheme) | changed).items()})


def examples(count, scheme=SHALLOW, seed=0):
    """A slide per patient, whose first four features tell the diagnosis."""
    bags = [bag(3 + n % 5, 1000 * seed + n, 2 * np.eye(FEATURES)[n % 4]) for n in range(count)]
    return Examples([HeldBag(own) for own in bags], labels(count, scheme), np.arange(count))


def loss_terms(model, bags, taught):
    """Each term of one step's loss, with their weighted sum under "total"."""
    known = {task: values.numpy() for task, values in taught.labels.items()}
    rows = list(range(len(bags.layout.lengths)))
    objective = Objective(model, known, len(rows))
    terms = objective.terms(model(bags, taught), taught.labels, objective.shares(rows, rows))
    return terms | {"total": objective.total(terms)}


def gradients(model, loss):
    names, parameters = zip(*model.model.named_parameters(), strict=True)
    found = torch.autograd.grad(loss, parameters, retain_graph=True, materialize_grads=True)
    return dict(zip(names, found, strict=True))
