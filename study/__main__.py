"""`python -m study`, for where fairtrial is shipped and not installed."""

from study.cli import main

main()
