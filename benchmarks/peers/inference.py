"""What a researcher would write to label a folder, and to audit a table: timm's loader, and Fairlearn's bootstrap."""

import csv
import sys
from pathlib import Path


def label(name: str, folder: str, to: str) -> None:
    import timm
    import torch

    model = timm.create_model(name, pretrained=True).eval().to(memory_format=torch.channels_last)
    transform = timm.data.create_transform(**timm.data.resolve_data_config(model=model))
    images = timm.data.ImageDataset(folder, transform=transform)
    with torch.inference_mode(), Path(to).open("w") as file:
        for inputs, _ in torch.utils.data.DataLoader(images, batch_size=32, num_workers=1):
            csv.writer(file).writerows(model(inputs.to(memory_format=torch.channels_last)).softmax(1).tolist())


def audit(table: str) -> None:
    import pandas
    from fairlearn.metrics import MetricFrame, false_positive_rate, true_positive_rate
    from sklearn.metrics import accuracy_score

    rows = pandas.read_csv(table)
    frame = MetricFrame(
        metrics={"accuracy": accuracy_score, "tpr": true_positive_rate, "fpr": false_positive_rate},
        y_true=rows.label,
        y_pred=rows.predicted,
        sensitive_features=rows.group,
        n_boot=200,
        ci_quantiles=[0.025, 0.975],
        random_state=0,
    )
    print(frame.by_group_ci)


if __name__ == "__main__":
    {"label": label, "audit": audit}[sys.argv[1]](*sys.argv[2:])
