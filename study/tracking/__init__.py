"""One-way views of the record, in MLflow and in Optuna's storage."""
