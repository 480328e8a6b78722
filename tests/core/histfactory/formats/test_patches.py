import json

import jax
import numpy as np
import pyhf
import pytest

from dualmode import InputError, histfactory
from dualmode.density.kernels import KernelFormula
from dualmode.histfactory.analysis import padding
from dualmode.histfactory.formats.pyhf_json.patches import digest
from dualmode.histfactory.kernel import from_table as reference
from dualmode.histfactory.scan.point import Job
from dualmode.sampling.settings import Settings
from support import published
from support.agreement import assert_agree
from support.workspaces import LUMI, counting, random_point, saved, signal_grid, small


@pytest.mark.slow
def test_all_64_published_points_against_pyhfs_own_patching():
    """Slopes are fourth-order differences of pyhf's rates: compiling its gradient 64 times takes minutes."""
    pyhf.set_backend("numpy")
    paths = published.path("3L_RJR_bkg"), published.path("3L_RJR_patchset")
    background, document = (json.loads(path.read_text()) for path in paths)
    workspace, theirs = pyhf.Workspace(background, validate=False), pyhf.PatchSet(document)
    patchset, rng = histfactory.read_patchset(paths[1]), np.random.default_rng(0)
    assert len(theirs) == 64
    for patch in theirs:
        model = histfactory.load(background, patchset=patchset, patch=patch.values)
        peer = workspace.model(patches=[patch], validate=False)
        assert (model.par_names, model.poi_index) == (peer.config.par_names, peer.config.poi_index)
        assert model.data.tolist() == workspace.data(peer)
        widths = np.concatenate([peer.config.param_set(name).width() for name in peer.config.auxdata_order])
        np.testing.assert_allclose([c.width for c in model.constraints], widths, rtol=1e-12)
        pars = model.init + 0.3 * (random_point(model, rng) - model.init)
        rates = peer.expected_actualdata(pars)
        assert_agree(model.numpy_yields(pars), rates)
        main = KernelFormula(model.density_kernel(constrained=False))
        _, gradient = main.value_and_grad(pars, model.table, model.counts)
        batched = workspace.model(patches=[patch], validate=False, batch_size=len(pars))
        slopes = sum(
            weight * batched.expected_actualdata(pars + 1e-3 * step * np.eye(len(pars)))
            for step, weight in zip((-2, -1, 1, 2), (1, -8, 8, -1), strict=True)
        )
        assert_agree(gradient, slopes / 12e-3 @ (model.counts / rates - 1), 1e-9)  # finite differences


def test_every_way_of_naming_a_patch(tmp_path):
    background, patchset = signal_grid()
    operations = patchset["patches"][1]["patch"]
    expected = histfactory.load(pyhf.PatchSet(patchset).apply(background, "middle")).binned
    file, plain, nothing = saved(tmp_path, patchset=patchset, plain=operations, nothing=[])
    for options in (
        {"patchset": file, "patch": "middle"},
        {"patchset": patchset, "patch": (200, 50)},
        {"patchset": pyhf.PatchSet(patchset), "patch": "200, 50.0"},
        {"patch": operations},
        {"patch": pyhf.PatchSet(patchset)["middle"]},
        {"patch": plain},
        {"patch": [nothing, plain]},
    ):
        assert histfactory.load(background, **options).binned == expected
    assert (background, patchset) == signal_grid()


WIDE_MU = {"name": "mu", "inits": [2.0], "bounds": [[-1.0, 30.0]]}
LUMI_AGAIN = {"name": "lumi", "inits": [1.1], "bounds": [[0.7, 1.3]], "auxdata": [1.1], "sigmas": [0.1]}


@pytest.mark.parametrize("measurement", [None, "second"])
@pytest.mark.parametrize(
    "operations",
    [
        [{"op": "add", "path": "/parameters/-", "value": WIDE_MU}],
        [{"op": "add", "path": "/parameters", "value": [WIDE_MU, LUMI_AGAIN]}],
        [{"op": "add", "path": "/parameters/0/fixed", "value": True}],
        [{"op": "copy", "from": "/parameters/0/auxdata", "path": "/parameters/0/inits"}],
        [
            {
                "op": "copy",
                "from": "/parameters/0/auxdata/0",
                "path": "/channels/1/samples/0/modifiers/0/data/hi",
            }
        ],
    ],
)
def test_a_patch_to_the_parameters_as_in_pyhf(operations, measurement):
    pyhf.set_backend("numpy")
    document, (_, patchset) = small(), signal_grid(["only"])
    second = {"poi": "mu", "parameters": [{**LUMI, "auxdata": [0.97]}, {"name": "jes", "fixed": True}]}
    document["measurements"].append({"name": "second", "config": second})
    patchset["metadata"]["digests"]["sha256"] = digest(document)
    patchset["patches"][0]["patch"] = operations
    theirs = pyhf.Workspace(document)
    peer = theirs.model(measurement_name=measurement, patches=[operations])

    job = Job(document, measurement, None, {}, "native", Settings())
    scanned, _ = job.models(histfactory.read_patchset(patchset).find("only"), histfactory.Model)
    for model in (
        histfactory.load(document, measurement=measurement, patch=operations),
        histfactory.load(document, measurement=measurement, patchset=patchset, patch="only"),
        scanned,
    ):
        assert model.init.tolist() == peer.config.suggested_init()
        assert model.bounds.tolist() == [list(pair) for pair in peer.config.suggested_bounds()]
        assert model.fixed.tolist() == peer.config.suggested_fixed()
        assert_agree(model.data, theirs.data(peer))
        assert_agree(model.numpy_yields(model.init), peer.expected_actualdata(model.init))


def test_a_patch_to_the_parameters_of_a_bare_or_unknown_measurement():
    document, operations = counting(5, 2.0, 3.0), [{"op": "add", "path": "/parameters/-", "value": WIDE_MU}]
    del document["measurements"][0]["config"]["parameters"]
    assert histfactory.load(document, patch=operations).init.tolist() == [2.0]
    with pytest.raises(InputError, match="nearest names are 'first'"):
        histfactory.load(document, patch=operations, measurement="frist")
    with pytest.raises(InputError, match=r"operation 1 \(remove /parameters/3\)"):
        histfactory.load(document, patch=[{"op": "remove", "path": "/parameters/3"}])


@pytest.mark.parametrize("command", ["inspect", "fit"])
def test_on_the_command_line(dualmode, tmp_path, command):
    background, patchset = signal_grid()
    files = saved(tmp_path, background=background, patchset=patchset, plain=patchset["patches"][1]["patch"])
    report = dualmode(command, files[0], "--patchset", files[1], "--patch", "200,50", "--json").json
    assert "acceptance" in report["parameters"]
    assert dualmode(command, files[0], "--patch", files[2], "--json").json == report


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda o: o["source"]["observations"][0]["data"].reverse(), "sha256 digest"),
        (lambda o: o.update(patch="midle"), "nearest names are 'middle'"),
        (lambda o: o.update(patch=(210, 50)), "nearest are 'middle' at"),
        (
            lambda o: o.update(
                patchset=None, patch=[{"op": "copy", "from": "/channels", "path": "/channels/-"}] * 60
            ),
            "patch copies",
        ),
        (lambda o: o.update(patch=None), "choose one"),
        (lambda o: o.update(patchset=o["source"]), "this is a workspace"),
        (lambda o: o.update(patch=o.pop("patchset")), "this is a patchset"),
        (lambda o: o["patchset"]["patches"][1]["metadata"].update(name="light"), "'light' appears 2 times"),
        (lambda o: o["patchset"]["patches"][1]["metadata"].update(values=[1]), "'middle' has 1 values"),
        (
            lambda o: o["patchset"]["patches"][0]["patch"][0].update(path="/channels/7/x"),
            "'light': operation 1",
        ),
        (lambda o: o["patchset"]["patches"][0]["patch"][0].update(op="merge"), "'light': operation 1"),
    ],
)
def test_refusals(change, message):
    options = dict(zip(("source", "patchset"), signal_grid(), strict=True), patch="light")
    change(options)
    with pytest.raises(InputError, match=message):
        histfactory.load(**options)


@pytest.mark.parametrize("normsys", ["code4", "code1"])
@pytest.mark.sampled(one_in=2)
def test_padded_models_have_one_shape_and_their_own_density(normsys):
    background, patchset = signal_grid("abcd")
    models = [histfactory.load(background, patchset=patchset, patch=name, normsys=normsys) for name in "abcd"]
    [shape] = padding.common_shapes(map(padding.shape_of, models)).values()
    plain = jax.jit(jax.value_and_grad(lambda *primals: reference.logpdf((*shape.sizes, 1), *primals)[0]))
    for model in models:
        wide, n = padding.padded(model, shape), len(model.init)
        assert padding.shape_of(wide) == shape
        x = random_point(wide, np.random.default_rng(n))
        spares = x[[c.index for c in wide.constraints if c.index >= n]]
        value, gradient = model.as_problem().density().value_and_grad(x[:n])
        for found in (wide.as_problem().density().value_and_grad(x), plain(x, wide.table, wide.data)):
            assert_agree(found[0], value - (spares**2 + np.log(2 * np.pi)).sum() / 2)
            assert_agree(found[1][:n], gradient)
        hessian = wide.as_problem().density().hessian(x)
        assert_agree(hessian[:n, :n], model.as_problem().density().hessian(x[:n]))
        assert not hessian[:n, n:].any()
