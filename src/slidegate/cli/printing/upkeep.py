"""What `status` and `run --dry-run` print."""

from rich.text import Text

from slidegate.cli.printing.console import say, show, size, table
from slidegate.errors import listing
from slidegate.steps.preview import Plan
from slidegate.steps.results import StepState
from slidegate.steps.status import Status

_NEWEST_SWEEPS = 10


@show.register
def _(plan: Plan) -> None:
    table(["step", "a run would", "why"], map(_row, plan.steps))
    if plan.unread_files:
        say(f"{plan.unread_files:,} new or touched files were not read here, and count as changed.")
    if plan.error:
        say(f"A run would stop. {plan.error}", "red")
    elif not any(state.is_due for state in plan.steps):
        say("Everything is up to date.")


@show.register
def _(status: Status) -> None:
    show(status.plan)
    if sweeps := status.sweeps[:_NEWEST_SWEEPS]:
        rows = [
            [
                sweep.run_id,
                sweep.last_asked_for[:16].replace("T", " "),
                sweep.data_version,
                sweep.candidate or "unfinished",
                (sweep.verdict or "").replace("_", " "),
                sweep.version or "",
            ]
            for sweep in sweeps
        ]
        headers = ["sweep (for --run)", "last run (UTC)", "data version", "candidate", "verdict"]
        table([*headers, "version"], rows, whole=1)
        if older := len(status.sweeps) - len(sweeps):
            say(f"--json also lists the {older:,} older sweeps.")
    if status.versions:
        versions = [
            [v.version, v.run_id, v.verdict or "", "champion" * (v.version == status.champion)]
            for v in status.versions
        ]
        table(["version", "judged in sweep", "verdict", ""], versions, whole=2)
    say(f"The champion is version {status.champion}." if status.champion else "No champion yet.")
    used = (f"{name} {size(count)}" for name, count in status.disk_bytes.items())
    say(f"On the disk: {', '.join(used)}.")


def _row(state: StepState) -> list[object]:
    if not state.is_due:
        return [state.step, Text("skip it", "green"), "up to date"]
    made = [f"{kind}: {len(names):,} ({listing(names, 2)})" for kind, names in state.makes.items()]
    action = "make " + "; ".join(made) if made else "run it" if state.certain else "perhaps run it"
    return [state.step, Text(action, "yellow"), "; ".join(state.reasons[:3]) or "they are lacking"]
