"""The learner, as a function of arrays: `fit` takes a Dataset, and returns a Model that is a value."""

from gesa.learning.dataset import Candidates, Contexts, Dataset, Features, News
from gesa.learning.fitting import expected_rewards, fit
from gesa.learning.model import Model, Prediction

__all__ = ["Candidates", "Contexts", "Dataset", "Features", "Model", "News", "Prediction", "expected_rewards", "fit"]
