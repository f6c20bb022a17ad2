"""Your own torch Dataset and network, with a callback that ends the run once it is good enough."""

import torch
from sklearn.datasets import load_digits
from torch import nn

import shiftzoo

digits = load_digits()
images, labels = torch.tensor(digits.images / 16).unsqueeze(1), torch.tensor(digits.target)
scanner = torch.arange(len(labels)) % 3
items = torch.utils.data.TensorDataset(images * (1 - 0.25 * scanner).view(-1, 1, 1, 1), labels, scanner)


def network(n_outputs: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(1, 8, 3), nn.ReLU(), nn.Flatten(), nn.Linear(8 * 6 * 6, n_outputs))


class GoodEnough(shiftzoo.Callback):
    def on_evaluation_end(self, progress, scores):
        if scores["val"]["acc_avg"] > 0.93:
            progress.stop()


run = shiftzoo.train(items, model=network, algorithm="VREx", test_domains=[2], lr=0.01, callbacks=[GoodEnough()])
print("Test accuracy on the faintest scanner:", run.summary["splits"]["test"]["acc_avg"])
