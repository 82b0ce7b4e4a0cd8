from capsight.cli import run_command

run_command()
