"""Help pages with whole summaries, and arguments named as the docs name them."""

from typing import Any

from typer.core import TyperCommand, TyperGroup

# People look for these under ctld, where the commands spelled most like them do other things.
ELSEWHERE = {
    "status": "To see whether the controller runs: scontrol ping",
    "restore": "To restore a backup: ctld start --state-dir BACKUP --config F",
}


class Group(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        """A long summary is wrapped, where Typer would cut it off."""
        rows = [(name, each.get_short_help_str(1000)) for name, each in self.commands.items()]
        with formatter.section("Commands"):
            formatter.write_dl(rows)

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        if args[0] in ELSEWHERE and not ctx.resilient_parsing:
            ctx.fail(f"No such command '{args[0]}'. {ELSEWHERE[args[0]]}")
        return super().resolve_command(ctx, args)


class Command(TyperCommand):
    """Typer would add braces, brackets and a Python type to each argument's name."""

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return ["[OPTIONS]", *(name for name, _ in self._arguments())]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        options = (each for each in self.get_params(ctx) if each.param_type_name == "option")
        records = [record for each in options if (record := each.get_help_record(ctx))]
        for title, rows in ("Arguments", self._arguments()), ("Options", records):
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows)

    def _arguments(self) -> list[tuple[str, str]]:
        return [
            (each.metavar or str(each.name).upper(), getattr(each, "help", None) or "")
            for each in self.params
            if each.param_type_name == "argument"
        ]
