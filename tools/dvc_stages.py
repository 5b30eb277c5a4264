"""Prints dvc.yaml from the table of steps. `make docs` stores it with the package."""

import yaml

from slidegate.steps.table import STEPS, Stage

HEADING = """\
# The data stages of a study. Slidegate writes this file; the settings are in study.yaml.
# Its commands do this work themselves and have DVC record it. `dvc repro` gives the same.
"""
KEYS = "data/keys.json"


def described(stage: Stage, title: str) -> dict[str, object]:
    entry: dict[str, object] = {"desc": title, "cmd": f"slidegate-stage {stage.name}"}
    outputs: list[object] = list(stage.writes)
    if stage.reads:
        entry["deps"] = list(stage.reads)
    else:
        outputs.append({KEYS: {"cache": False}})
    entry |= {"always_changed": True} if stage.always_runs else {"params": [{KEYS: [stage.name]}]}
    return entry | {"outs": outputs}


def stages() -> str:
    entries = {s.stage.name: described(s.stage, s.title) for s in STEPS.values() if s.stage}
    return HEADING + yaml.safe_dump({"stages": entries}, sort_keys=False)


if __name__ == "__main__":
    print(stages(), end="")
