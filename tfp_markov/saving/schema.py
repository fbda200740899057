"""The records that a file may hold. Their names here are the format; the names in the code are free to change."""

from typing import NamedTuple

from ..curves.changes import Changes
from ..curves.component import ComponentFit
from ..curves.estimate import Estimate, Finding, Jump
from ..curves.form import Form, Input, Output
from ..curves.pair import Pair
from ..curves.state import StateEffect
from ..curves.tabulation import Table
from ..curves.terms import Cycle, Effect, Feedback, Line, Timetable
from ..errors import InputError
from ..fitting.report import FitReport, Undetermined
from ..forecast.correlations import Correlations
from ..forecast.drifts import Track
from ..forecast.echo import Echo
from ..forecast.tracking import State
from ..forecast.volatility import Volatility
from ..summary.reversion import StatisticLaw

FORMAT = 2


class Record(NamedTuple):
    """A class, and the attribute that each field of the file stands for."""

    kind: type
    attributes: dict[str, str]


def _record(kind: type, same: str, **renamed: str) -> Record:
    """A record with fields that have the `same` name in the code, and others that have been `renamed` there."""
    return Record(kind, {name: name for name in same.split()} | renamed)


# A field may be added if it has a default. Any other change needs a new format, and a migration.
RECORDS = {
    "Estimate": _record(
        Estimate,
        "knots values factor shared rough_sd rough_correlation jumps terms weights weight_factor offsets offset_sd "
        "spread degrees_of_freedom resolution effective_weights p_constant findings is_off_mode white_sd profile "
        "weights_if_flat",
    ),
    "Jump": _record(Jump, "size times passed"),
    "Finding": _record(Finding, "kind time earliest latest width before after doubt"),
    "Line": _record(Line, "variances centre scale"),
    "Cycle": _record(Cycle, "variances period centre reach found harmonics shape timetable swell_means"),
    "Effect": _record(Effect, "variances column mean knots table is_held slopes"),
    "Table": _record(Table, "parameter knots values"),
    "FitReport": _record(
        FitReport, "steps log_likelihood effective_weights complexity stale outliers held undetermined"
    ),
    # From format 2 on.
    "ComponentFit": _record(ComponentFit, "form weights posterior steps variances"),
    "Form": _record(Form, "knots base places points cosines terms series units output"),
    "Feedback": _record(Feedback, "variances times table memory hold"),
    "Changes": _record(Changes, "variances times after"),
    "Output": _record(Output, "column scale centre sd inputs time"),
    "Input": _record(Input, "column centre sd ends pull"),
    "StateEffect": _record(StateEffect, "variances column knots table pull passed"),
    "Pair": _record(Pair, "variances columns knots tables usual means"),
    "Timetable": _record(Timetable, "week changes offsets sessions local averaged"),
    "Track": _record(Track, "name component level size stride unit linear prior"),
    "FilterState": _record(State, "tracks levels volatility times beliefs memory"),
    "Volatility": _record(Volatility, "parameters df skewness gaps reference given_tails correlations echo"),
    "Echo": _record(Echo, "season gain kept"),
    "Correlations": _record(Correlations, "target weights maps end"),
    "StatisticLaw": _record(StatisticLaw, "estimate centre error step kappas moments"),
    "Undetermined": _record(Undetermined, "kind names kept"),
}


def check_format(found: object) -> None:
    if not isinstance(found, int) or found > FORMAT:
        raise InputError(
            f"The model was saved in format {found} by a newer version of tfp-markov; this version reads formats up "
            f"to {FORMAT}. Upgrade tfp-markov."
        )
