"""Bayesian optimization: fit a surrogate and choose batches of points, for one objective and for two."""

import torch
from botorch import acquisition, fit_gpytorch_mll, models, test_functions
from botorch.acquisition.multi_objective import qNoisyExpectedHypervolumeImprovement
from botorch.acquisition.multi_objective.parego import qLogNParEGO
from botorch.models.transforms import Normalize
from botorch.optim import optimize_acqf
from botorch.sampling import SobolQMCNormalSampler
from botorch.utils.sampling import draw_sobol_samples
from common import report, size, start
from gpytorch.mlls import ExactMarginalLogLikelihood


def fitted(x, y):
    model = models.SingleTaskGP(x, y, input_transform=Normalize(x.shape[-1]))
    fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
    return model


def sampler():
    return SobolQMCNormalSampler(torch.Size([size(16, 128)]), seed=1)


def best_points(criterion, bounds):
    options = {"num_restarts": size(2, 8), "raw_samples": size(16, 256), "options": {"maxiter": size(5, 20)}}
    return optimize_acqf(criterion, bounds, q=2, **options)


start()
problem, results = test_functions.Hartmann(dim=3, negate=True), {}
design = draw_sobol_samples(problem.bounds, size(12, 40), 1, seed=0)[:, 0]
for attempt in range(size(1, 28)):  # each on a design of its own, since a loop would amplify rounding
    x = (design + attempt / 29) % 1
    y = problem(x)[:, None]
    model = fitted(x, y)
    criterion = acquisition.qLogNoisyExpectedImprovement(model, x, sampler())
    results["points"], results["value"] = best_points(criterion, problem.bounds)
probes = torch.rand(5, 1, 3, dtype=torch.float64)
results["improvement"] = acquisition.LogExpectedImprovement(model, y.max())(probes)
results["variance"] = model.posterior(probes).variance

problem = test_functions.BraninCurrin(negate=True)
x = draw_sobol_samples(problem.bounds, size(8, 20), 1, seed=0)[:, 0]
model = models.ModelListGP(*[fitted(x, y) for y in problem(x).split(1, -1)])
criterion = qLogNParEGO(model, x, torch.tensor([0.3, 0.7], dtype=torch.float64), sampler())
results["trade-off"] = best_points(criterion, problem.bounds)[1]
criterion = qNoisyExpectedHypervolumeImprovement(model, problem.ref_point, x, sampler(), prune_baseline=True)
report(5e-3, **results, hypervolume=criterion(torch.rand(8, 2, 2, dtype=torch.float64)))
