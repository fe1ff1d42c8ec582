from faceleaf.cli.app import main

main(prog_name="faceleaf")
