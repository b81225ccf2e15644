"""Many runs: the study file, the search, the confirm stage, the verdict, tracking and export."""
