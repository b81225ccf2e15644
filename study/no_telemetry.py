"""Settings that keep Ray, MLflow and the model hub from contacting anyone. They are read at import."""

import os

NO_REPORTING = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # With statistics off, Ray still sends one report unless its address is one that no client accepts.
    "RAY_USAGE_STATS_REPORT_URL": "disabled://",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}


def isolate(local: bool = True) -> None:
    os.environ.update(NO_REPORTING)
    if local:
        # Despite its name, this makes Ray use 127.0.0.1 on Linux too, instead of asking for a route to 8.8.8.8.
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
