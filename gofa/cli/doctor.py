"""`gofa doctor`."""

from collections.abc import Iterator
from typing import Any

import typer

from gofa.cli.output import JsonFlag, print_json

app = typer.Typer()


@app.command()
def doctor(as_json: JsonFlag = False) -> None:
    """Show versions and devices, check the tuned kernels, time a few steps, and say which backbones fit."""
    from gofa.doctor import diagnose_machine

    report = diagnose_machine()
    print_json(report) if as_json else typer.echo("\n".join(_format_report(report)))
    if "failure" in report or not all(step["passed"] for step in report["steps"]):
        raise typer.Exit(1)


def _format_report(report: dict[str, Any]) -> Iterator[str]:
    others = {key: report[key] for key in ("deepspeed", "cuda", "compiler", "platform")}
    for name, version in (report["versions"] | others).items():
        yield f"{name:<16} {version or 'not found'}"
    yield "\nDevices"
    for row in report["devices"]:
        yield f"  {row['device']:<7} {row['name']}; {row['free_gib']} of {row['total_gib']} GiB free"
    yield "\nTuned kernels against the portable path"
    for row in report["kernels"]:
        yield f"  {'used' if row['passed'] else 'NOT USED':<9} {row['kernel']}: {row['detail']}"
    if "failure" in report:
        yield f"\nA small model could not be run: {report['failure']}"
        return
    yield f"\nA training step of a small model on {report['device']}, and its losses against float32 on the CPU"
    for row in report["steps"]:
        status = "agrees" if row["passed"] else "DISAGREES"
        yield f"  {row['dtype']}, quantize {row['quantize']:<5} {row['ms']:>7} ms  {status} ({row['error']})"
    yield f"\nBackbones, with the `quantize` that fits and the GiB estimated\n  {'':<15}{'to ask':<20}to tune"
    for row in report["backbones"]:
        ask, tune = (f"{row[use] or 'too large'} ({row[f'{use}_gib']})" for use in ("ask", "tune"))
        yield f"  {row['backbone']:<15}{ask:<20}{tune}"
