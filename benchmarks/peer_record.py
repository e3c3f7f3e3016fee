"""`record` as a pandas, scikit-learn and MLflow script: no checks, intervals or kept rows."""

import sys

import mlflow
import numpy as np
import pandas as pd
from sklearn import metrics

validation, test = pd.read_csv(sys.argv[1]), pd.read_csv(sys.argv[2])
precision, recall, scores = metrics.precision_recall_curve(validation["label"], validation["score"])
threshold = scores[np.nanargmax(5 * precision * recall / (4 * precision + recall))]
tn, fp, fn, tp = metrics.confusion_matrix(test["label"], test["score"] >= threshold).ravel()
mlflow.set_tracking_uri(sys.argv[3])
with mlflow.start_run():
    mlflow.log_params({"threshold": threshold, "beta": 2})
    mlflow.log_metrics(
        {
            "fbeta": 5 * tp / (5 * tp + 4 * fn + fp),
            "precision": tp / (tp + fp),
            "recall": tp / (tp + fn),
            "average_precision": metrics.average_precision_score(test["label"], test["score"]),
            "roc_auc": metrics.roc_auc_score(test["label"], test["score"]),
        }
    )
