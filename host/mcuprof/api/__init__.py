"""The jobs that mcuprof does, each stringing the packages together."""
