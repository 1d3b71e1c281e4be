"PGD against an independent implementation."

import foolbox
import pytest
import torch
from torch import nn

from corr_ood.losses.perturb import pgd_attack


@pytest.mark.parametrize("steps", [1, 7])
def test_pgd_matches_foolbox(steps):
    torch.manual_seed(0)
    layers = [nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Tanh(), nn.Flatten(), nn.Linear(144, 5)]
    model, x, y = nn.Sequential(*layers).eval(), torch.rand(8, 3, 8, 8), torch.randint(5, (8,))
    attack = foolbox.attacks.LinfPGD(abs_stepsize=2 / 255, steps=steps, random_start=False)
    theirs = attack.run(foolbox.PyTorchModel(model, (0, 1), "cpu"), x, y, epsilon=8 / 255)
    ours = pgd_attack(model.train(), x, y, 8 / 255, steps, 2 / 255, random_start=False)
    torch.testing.assert_close(ours, theirs)
