"""A `pyhf.Model`'s options, and changes made to it once it is built, are honoured or refused."""

import msgspec
import numpy as np
import pyhf
import pytest

import dualmode as dm
from dualmode import histfactory
from dualmode.histfactory.formats.loading import read_model
from support.agreement import assert_agree
from support.workspaces import MU, modifier, random_workspace, sample, small, workspace


@pytest.fixture(autouse=True)
def _our_optimiser():
    pyhf.set_backend("numpy", dm.PyhfOptimizer())
    yield
    pyhf.set_backend("numpy")


def built(**options):
    return pyhf.Workspace(small()).model(**options)


def suggest(name, **values):
    def change(model):
        for key, value in values.items():
            setattr(model.config.param_set(name), f"suggested_{key}", value)

    return change


def shift_auxdata(model):
    model.config.set_auxinfo([value + 0.01 for value in model.config.auxdata], model.config.auxdata_order)


HONOURED = {
    "init": suggest("stat", init=[0.9, 1.1]),
    "init of a parameter that has settings": suggest("lumi", init=[1.01]),
    "bounds": suggest("mu", bounds=[(-3, 40)]),
    "fixed": suggest("jes", fixed=True),
    "one bin fixed": suggest("stat", fixed=[False, True]),
    "auxdata": shift_auxdata,
    "poi": lambda model: model.config.set_poi("rate"),
    "no poi": lambda model: model.config.set_poi(None),
}


@pytest.mark.parametrize("change", HONOURED.values(), ids=HONOURED)
def test_a_changed_setting_is_honoured(change):
    theirs = built()
    change(theirs)
    ours, config = histfactory.load(theirs), theirs.config
    assert ours.init.tolist() == config.suggested_init()
    assert ours.bounds.tolist() == [list(pair) for pair in config.suggested_bounds()]
    assert ours.fixed.tolist() == config.suggested_fixed()
    assert ours.poi_index == config.poi_index
    assert_agree([constraint.auxdata for constraint in ours.constraints], config.auxdata)
    assert ours.binned != read_model(built())


def test_none_is_an_open_bound():
    theirs = built()
    suggest("mu", bounds=[(0, None)])(theirs)
    assert histfactory.load(theirs).bounds[theirs.config.poi_index].tolist() == [0, np.inf]


def test_a_patch_applies_after_the_changes():
    theirs = built()
    suggest("lumi", init=[1.01], bounds=[(0.9, 1.1)])(theirs)
    ours = histfactory.load(theirs, patch=[{"op": "replace", "path": "/parameters/0/inits", "value": [0.95]}])
    lumi = ours.par_names.index("lumi")
    assert (ours.init[lumi], *ours.bounds[lumi]) == (0.95, 0.9, 1.1)


@pytest.mark.parametrize("precision", ["64b", "32b"])
@pytest.mark.parametrize("seed", range(4))
def test_an_untouched_model_has_the_settings_of_its_workspace(seed, precision):
    """So its digest doesn't depend on how pyhf rounds what it derives."""
    pyhf.set_backend("numpy", precision=precision)
    document = random_workspace(seed)
    theirs = pyhf.Workspace(document, validate=False).model(validate=False)
    given, expected = (msgspec.msgpack.decode(read_model(x).source.content[2]) for x in (theirs, document))
    assert given["config"] == expected["config"]


@pytest.mark.parametrize(
    "options", [{"batch_size": 2}, {"modifier_settings": {"normsys": {"interpcode": "code1"}}}]
)
def test_an_option_is_honoured(options):
    theirs = built(**options)
    ours, data = histfactory.load(theirs), pyhf.Workspace(small()).data(theirs)
    pars = ours.init + 0.1
    if theirs.batch_size:
        pars, data = np.stack([pars, pars + 0.1]), np.stack([data, data])
    assert_agree(np.atleast_1d(ours.logpdf(pars, data)), theirs.logpdf(pars, data))


def with_own_normfactor():
    builder, applier = pyhf.modifiers.histfactory_set["normfactor"]

    class Squared(applier):
        def apply(self, pars):
            return super().apply(pars) ** 2

    return built(modifier_set=pyhf.modifiers.histfactory_set | {"normfactor": (builder, Squared)})


def with_a_penalty():
    class Penalised(pyhf.Model):
        def logpdf(self, pars, data):
            return super().logpdf(pars, data) - pars[0] ** 2

    return Penalised(built().spec)


def with_other_rates():
    model = built()
    model.main_model.nominal_rates = 2 * model.main_model.nominal_rates
    return model


def with_a_short_init():
    model = built()
    suggest("stat", init=[1.0])(model)
    return model


REFUSED = {
    "clip_sample_data=0.0": lambda: built(clip_sample_data=0.0),
    "clip_bin_data=1": lambda: built(clip_bin_data=1),
    "normfactor 'mu' is a custom modifier": with_own_normfactor,
    "usual order": lambda: built(modifier_set=dict(reversed(pyhf.modifiers.histfactory_set.items()))),
    "replaces pyhf.Model.logpdf": with_a_penalty,
    "sample 'signal': the pyhf.Model's nominal_rates": with_other_rates,
    "staterror 'stat': .* 1 inits": with_a_short_init,
}


@pytest.mark.parametrize("message", REFUSED)
def test_load_and_the_optimiser_refuse_alike(message):
    theirs = REFUSED[message]()
    with pytest.raises(dm.InputError, match=message):
        histfactory.load(theirs)
    with pytest.raises(dm.InputError, match=message):
        pyhf.infer.mle.fit(pyhf.Workspace(small()).data(theirs), theirs)


def test_the_optimiser_refuses_a_batch_and_a_model_that_was_clipped_since_its_last_fit():
    theirs = built()
    data = pyhf.Workspace(small()).data(theirs)
    pyhf.infer.mle.fit(data, theirs)
    theirs.main_model.clip_bin_data = 0.0
    with pytest.raises(dm.InputError, match="clip_bin_data"):
        pyhf.infer.mle.fit(data, theirs)
    with pytest.raises(dm.InputError, match="batch_size"):
        pyhf.infer.mle.fit(data, built(batch_size=2))


def shared_shapefactor(short, long):
    shared = modifier("shapefactor", "sf")
    return workspace(
        {
            short: ([6, 6], sample("bkg", [6.0, 6.0], shared, MU)),
            long: ([4, 5, 6], sample("bkg", [4.0, 5.0, 6.0], shared)),
        }
    )


@pytest.mark.parametrize(("short", "long"), ["az", "za"])
def test_a_shared_shapefactor_has_a_parameter_per_bin_of_its_longest_channel(short, long):
    model = histfactory.load(shared_shapefactor(short, long))
    rates = np.asarray(model.expected_yields(np.array([1.0, 2.0, 3.0, 5.0])))
    assert rates[model.channel_slices[short]] == pytest.approx([12, 18])
    assert rates[model.channel_slices[long]] == pytest.approx([8, 15, 30])


def test_a_model_whose_shapefactor_pyhf_cut_short_is_refused():
    whole = pyhf.Workspace(shared_shapefactor("z", "a")).model()
    pars = np.array([1.0, 2.0, 3.0, 5.0])
    assert_agree(histfactory.load(whole).expected_yields(pars), whole.expected_actualdata(pars))
    with pytest.raises(dm.InputError, match="shapefactor 'sf' needs 3 parameters"):
        histfactory.load(pyhf.Workspace(shared_shapefactor("a", "z")).model())
