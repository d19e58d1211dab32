"""The `hpcc-dl` command, which runs the jobs that ECL runs."""
