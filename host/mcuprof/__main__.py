"""`python -m mcuprof`."""

from mcuprof.cli.main import main

main()
