"""A study on feature files, whose signal a test chooses. It trains in a second or two."""

import h5py
import numpy as np
import pandas as pd
import yaml

from tests.support.studies import opened

PATIENTS = {"internal": (60, 60), "external": (35, 185)}


class FeatureStudy:
    """Change `settings`, the tables or the files, then `run`. Each patient has one slide."""

    def __init__(self, folder, signal):
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)
        for role, sizes in PATIENTS.items():
            ids = [f"{role[:3].upper()}-{n:03}" for n in range(sum(sizes))]
            table = {"patient": ids, "slide": ids, "lmp1": np.repeat([1, 0], sizes)}
            pd.DataFrame(table).to_csv(folder / f"{role}.csv", index=False)
        self.settings = {
            "name": "small",
            "labels": "lmp1",
            "cohorts": {role: {"role": role, "table": f"{role}.csv"} for role in PATIENTS},
            "model": {"name": "logistic"},
            "gate": [{"cohort": "external", "task": "lmp1", "metric": "auroc", "at_least": 0.6}],
        }
        self.embed("first", signal)

    def table(self, role):
        return pd.read_csv(self.folder / f"{role}.csv")

    def embed(self, encoder, signal, seed=0):
        """Write and use this encoder's files, whose classes lie `signal` deviations apart."""
        random = np.random.default_rng(seed)
        direction = random.choice([-1, 1], 32) / np.sqrt(32)
        for role in PATIENTS:
            for name, label in self.table(role)[["slide", "lmp1"]].to_numpy():
                centre = random.normal(size=32) + signal * label * direction
                self.write(encoder, role, name, centre + random.normal(size=(12, 32)) / 4)
            features = {"path": f"{encoder}/{role}", "encoder": encoder, "tile_um": 112}
            self.settings["cohorts"][role]["features"] = features

    def file(self, encoder, role, name):
        return self.folder / encoder / role / f"{name}.h5"

    def write(self, encoder, role, name, features, **options):
        self.file(encoder, role, name).parent.mkdir(parents=True, exist_ok=True)
        with h5py.File(self.file(encoder, role, name), "w") as file:
            file.create_dataset("features", data=features, dtype="float32", **options)

    def opened(self, **overrides):
        (self.folder / "study.yaml").write_text(yaml.safe_dump(self.settings))
        return opened(self.folder, **overrides)

    def run(self, **overrides):
        """Return what the gate found, and who is the champion after the run."""
        return self.opened(**overrides).run().gate

    @property
    def card(self):
        return (self.folder / "reports/gate/model-card.md").read_text()
