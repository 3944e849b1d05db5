import numpy as np
import pytest
from ood_cases import feature_case, images, small_cnn

import errorbar as eb
from errorbar.ood.detectors.catalogue import BUILT_IN

X, NEW, NET = images(200), images(20, 1), small_cnn()


@pytest.mark.parametrize("name", [*BUILT_IN, "adascale", "kl_matching+react", "dknn+variance"])
def test_a_monitor_comes_back_whole(name, tmp_path):
    monitor = eb.ood.fit(NET, X, detector=name)
    monitor.save(tmp_path / "m")
    opened = eb.ood.load(tmp_path / "m", small_cnn())
    np.testing.assert_allclose(opened.score(NEW), monitor.score(NEW), 1e-5)
    assert (opened.held_out_scores == monitor.held_out_scores).all()
    assert (repr(opened), opened.detector) == (repr(monitor), monitor.detector)


def test_features_need_no_network(tmp_path):
    case = feature_case()
    monitor = eb.ood.fit(case.head, case.x, detector="vim", held_out=0.2)
    monitor.save(tmp_path / "m")
    assert (eb.ood.load(tmp_path / "m").p_value(case.new) == monitor.p_value(case.new)).all()
    with pytest.raises(eb.InputError, match=r"holds a monitor.*eb\.ood\.load"):
        eb.load(tmp_path / "m")


def test_another_network_is_refused(tmp_path):
    eb.ood.fit(NET, X).save(tmp_path / "m")
    changed = small_cnn()
    changed[0].weight.data *= 2  # The head is the same.
    for net, message in ((None, "Pass it as net"), (small_cnn(1), "else"), (changed, "else")):
        with pytest.raises(eb.InputError, match=message):
            eb.ood.load(tmp_path / "m", net)


def test_settings_are_saved_and_functions_are_asked_for(tmp_path):
    def halve(x):
        return x / 2

    monitor = eb.ood.fit(eb.ood.Network(NET, pool="max", preprocess=halve), X, detector="dknn+mean")
    monitor.save(tmp_path / "m")
    with pytest.raises(eb.InputError, match="function as preprocess"):
        eb.ood.load(tmp_path / "m", NET)
    opened = eb.ood.load(tmp_path / "m", eb.ood.Network(NET, preprocess=halve))
    np.testing.assert_allclose(opened.score(NEW), monitor.score(NEW), 1e-5)


@pytest.mark.parametrize("keys", [("features", "logits"), ("logits",)])
def test_logits_from_elsewhere_are_still_read_as_logits(keys, tmp_path):
    z = feature_case(200, width=5).x
    x = {key: z * {"features": 1, "logits": 3}[key] for key in keys}
    monitor = eb.ood.fit(None, x, detector="energy")
    monitor.save(tmp_path / "m")
    opened = eb.ood.load(tmp_path / "m")
    assert (opened.score(x) == monitor.score(x)).all()
    with pytest.raises(eb.InputError, match="needs the key 'logits'"):
        opened.score(z)


def test_auto_lists_only_the_detectors_that_it_uses(tmp_path):
    case = feature_case(200)
    monitor = eb.ood.fit(None, case.x)
    assert "rmds++" not in [part.name for part in monitor.detector.detectors]
    monitor.save(tmp_path / "m")
    again = eb.ood.fit(None, case.x, detector=eb.ood.load(tmp_path / "m").detector)
    np.testing.assert_allclose(again.score(case.new), monitor.score(case.new))
