"""The built-in model families, by the names that configs use."""

from conjax.models.base import Predictor
from conjax.models.gru import GRU
from conjax.models.lstm import LSTM
from conjax.models.observer import Observer
from conjax.models.rssm import RSSM
from conjax.models.ssm import SSM

FAMILIES: dict[str, type[Predictor]] = {
    "gru": GRU,
    "lstm": LSTM,
    "ssm": SSM,
    "rssm": RSSM,
    "observer": Observer,
}
