import copy
import pickle
from dataclasses import asdict, replace

import pytest

from ocl_cli.errors import UsageError
from ocl_cli.settings.evaluation import BaselineSettings
from ocl_cli.settings.inputs import InputSettings


@pytest.mark.parametrize(
    "duplicate", [replace, copy.copy, copy.deepcopy, lambda one: pickle.loads(pickle.dumps(one))]
)
def test_a_copy_knows_what_was_given(duplicate):
    settings = InputSettings(onset_shift=0, smooth=4)
    assert duplicate(settings) == settings
    assert duplicate(settings).given() == {"onset_shift": 0, "smooth": 4}


@pytest.mark.parametrize("name", InputSettings.types())
def test_what_replace_sets_is_given_even_at_its_default(name):
    earlier, default = InputSettings(hrf="spm"), getattr(InputSettings(), name)
    assert replace(earlier, **{name: default}).given() == {"hrf": "spm", name: default}
    assert earlier.given() == {"hrf": "spm"}


def test_naming_every_setting_gives_them_all():
    assert BaselineSettings(srm_features=30).given() == {"srm_features": 30}
    assert replace(BaselineSettings()).given() == {}


def test_what_was_given_is_no_part_of_the_values():
    named = replace(InputSettings(), onset_shift=0)
    assert named == InputSettings() and hash(named) == hash(InputSettings())
    assert vars(named).keys() == asdict(named).keys() == InputSettings.types().keys()
    with pytest.raises(UsageError, match="--shared-step needs"):
        replace(named, shared_step=2)
