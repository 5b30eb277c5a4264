"""What `status` and `run --dry-run` print."""

from rich.text import Text

from slidegate.cli.printing.console import say, show, size, table
from slidegate.errors import listing
from slidegate.steps.preview import Plan
from slidegate.steps.results import StepState
from slidegate.steps.status import Status
from slidegate.steps.sweep.model_files import REMEDY

_NEWEST_SWEEPS = 10


@show.register
def _(plan: Plan) -> None:
    table(["step", "a run would", "why"], map(_row, plan.steps), whole=1)
    if plan.unread_files:
        say(f"{plan.unread_files:,} new or touched files were not read here, and count as changed.")
    if plan.error:
        say(f"A run would stop. {plan.error}", "red")
    elif not any(state.is_due for state in plan.steps):
        say("Everything is up to date.")


@show.register
def _(status: Status) -> None:
    show(status.plan)
    if status.sweeps:
        say("\nSweeps, newest first. `promote --run` and `restore --run` take these ids.", "bold")
    for sweep in status.sweeps[:_NEWEST_SWEEPS]:
        say(f"{sweep.run_id}, last run {sweep.last_asked_for[:16].replace('T', ' ')} UTC")
        facts = [
            f"data {sweep.data_version}",
            f"candidate {sweep.candidate}" if sweep.candidate else "unfinished",
            _in_words(sweep.verdict),
            f"version {sweep.version}" if sweep.version else "",
        ]
        say(f"  {', '.join(filter(None, facts))}")
    if older := len(status.sweeps[_NEWEST_SWEEPS:]):
        say(f"--json also lists the {older:,} older sweeps.")
    if status.versions:
        say("\nVersions, newest first. `promote --version` takes these numbers.", "bold")
    for version in status.versions:
        facts = [_in_words(version.verdict), version.standing, f"in sweep {version.run_id}"]
        say(f"{version.version}: {', '.join(filter(None, facts))}")
        if version.fault:
            say(f"  It cannot be used: {version.fault}. {REMEDY}", "red")
    say("")
    say(f"The champion is version {status.champion}." if status.champion else "No champion yet.")
    used = (f"{name} {size(count)}" for name, count in status.disk_bytes.items())
    say(f"On the disk: {', '.join(used)}.")


def _in_words(verdict: str | None) -> str:
    return (verdict or "not judged").replace("_", " ")


def _row(state: StepState) -> list[object]:
    if not state.is_due:
        return [state.step, Text("skip it", "green"), "up to date"]
    made = [f"{kind}: {len(names):,} ({listing(names, 2)})" for kind, names in state.makes.items()]
    action = "make " + "; ".join(made) if made else "run it" if state.certain else "perhaps run it"
    return [state.step, Text(action, "yellow"), "; ".join(state.reasons[:3]) or "they are lacking"]
