import click

from faceleaf.cli.options import with_settings
from faceleaf.cli.output import print_rows, printable
from faceleaf.settings import Settings


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@with_settings
def command(settings: Settings, as_json: bool) -> None:
    """Check Kafka, Redis, the gallery, its backups and its workers, and name the fix for each finding.

    It changes nothing, and needs a worker's ACLs. The exit status is 1 if a check failed; warnings leave it 0.

    \b
    Example:
      faceleaf doctor --gallery lobby
    """
    from faceleaf.admin.doctor import Finding, examine

    findings = []
    for finding in examine(settings):
        findings.append(finding)
        if not as_json:
            level = click.style(f"{finding.level:<6}", {"ok": "green", "warn": "yellow", "fail": "red"}[finding.level])
            click.echo(f"{level}{finding.subject:<9}{printable(finding.text)}")
    if as_json:
        print_rows(Finding._fields, (finding._asdict() for finding in findings), "json")
    if any(finding.level == "fail" for finding in findings):
        raise SystemExit(1)
