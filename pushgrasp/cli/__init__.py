"""The `pushgrasp` command, with one module per subcommand."""
