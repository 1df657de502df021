"""Libraries that work on NumPy's arrays take ours, with their Array API switches off."""

import os
import subprocess
import sys

import pytest

# `x` is (40, 3), `v` and `w` are its columns, `t` rises, `s` is positive definite, `k` has labels.
CALLS = """
    linalg.solve(s, s) | linalg.inv(s) | linalg.det(s) | linalg.eigh(s)[0] | linalg.expm(s / 50)
    linalg.svd(x)[1] | linalg.lu(s)[1] | linalg.cho_solve(linalg.cho_factor(s), s) | linalg.norm(x)
    linalg.lstsq(x, v)[0] | linalg.toeplitz(v) | linalg.block_diag(s, s) | linalg.pinv(x)
    stats.zscore(x) | stats.describe(v).variance | stats.ttest_ind(v, w)[1] | stats.norm.cdf(v)
    stats.pearsonr(v, w)[0] | stats.spearmanr(v, w)[0] | stats.kendalltau(v, w)[0] | stats.iqr(v)
    stats.linregress(v, w)[0] | stats.gaussian_kde(v)(w) | stats.norm.fit(v) | stats.rankdata(v)
    stats.mannwhitneyu(v, w)[1] | stats.ks_2samp(v, w)[0] | stats.shapiro(v)[0] | stats.mode(k)[0]
    stats.binned_statistic(v, w, bins=2)[0] | stats.multivariate_normal(x[0], s).pdf(x)
    signal.lfilter(v[:3], t[1:3] + 1, w) | signal.welch(v, nperseg=8)[1] | signal.find_peaks(v)[0]
    signal.savgol_filter(v, 5, 2) | signal.convolve(v, w) | signal.medfilt(v) | signal.detrend(v)
    signal.filtfilt(*signal.butter(2, 0.2), v)
    signal.sosfilt(signal.butter(2, 0.2, output='sos'), v)
    signal.convolve2d(x, s) | signal.hilbert(v) | fft.fft(v) | fft.dct(x) | special.logsumexp(x)
    special.gamma(t + 1) | special.softmax(v) | integrate.simpson(v, x=t)
    integrate.trapezoid(v, t)
    integrate.solve_ivp(lambda _, y: -y, (0, 1), x[0]).y
    integrate.odeint(lambda y, _: -y, x[0], t)
    interpolate.CubicSpline(t, v)(t / 2) | interpolate.interp1d(t, v)(t[1:4])
    interpolate.UnivariateSpline(t, v)(t) | interpolate.PchipInterpolator(t, v)(t)
    interpolate.griddata(x[:, :2], v, x[:5, :2]) | interpolate.RBFInterpolator(x, v)(x)
    optimize.minimize(optimize.rosen, x[0]).x | optimize.linear_sum_assignment(s)[1]
    optimize.curve_fit(lambda t, a, b: a * t + b, t, v)[0] | optimize.nnls(x, v)[0]
    optimize.least_squares(lambda p: x @ p - w, x[0]).x | optimize.fsolve(lambda p: s @ p - 1, x[0])
    spatial.distance.cdist(x, x) | spatial.distance.pdist(x) | spatial.KDTree(x).query(x, 2)[0]
    spatial.ConvexHull(x).volume | spatial.distance.cosine(v, w) | cluster.hierarchy.linkage(x)
    cluster.vq.vq(x, x[:3])[0] | ndimage.gaussian_filter(x, 1) | ndimage.label(x > 0)[0]
    ndimage.zoom(x, 2) | sparse.csr_array(x).toarray() | sparse.csr_array(s) @ x[0]
    preprocessing.StandardScaler().fit_transform(x) | preprocessing.LabelEncoder().fit_transform(k)
    decomposition.PCA(2).fit_transform(x) | linear_model.LinearRegression().fit(x, v).predict(x)
    linear_model.LogisticRegression().fit(x, k).predict_proba(x) | svm.SVC().fit(x, k).predict(x)
    linear_model.Lasso(0.1).fit(x, v).coef_ | tree.DecisionTreeRegressor().fit(x, v).predict(x)
    KMeans(2, random_state=0).fit(x).inertia_
    neighbors.KNeighborsClassifier().fit(x, k).predict(x)
    metrics.r2_score(v, w) | metrics.confusion_matrix(k, k) | metrics.roc_auc_score(k, v)
    model_selection.train_test_split(x, k, random_state=0)[0] | metrics.pairwise_distances(x)
    model_selection.cross_val_score(linear_model.Ridge(), x, v)
    pandas.DataFrame(x).to_numpy() | pandas.Series(v).rolling(3).mean() | pandas.cut(v, 3).codes
    pandas.DataFrame({'k': k, 'v': v}).groupby('k').mean() | pandas.Series(np.ones(40)) + v
    np.maximum(v, pandas.Series(np.ones(40))) | axes.plot(t, v)[0].get_xydata() | axes.hist(v)[0]
    axes.imshow(x).get_array() | axes.scatter(v, w, c=t).get_offsets() | axes.contourf(x).levels
    axes.bar(t, v).datavalues | axes.fill_between(t, v, w).get_paths()[0].vertices
    axes.errorbar(t, v, abs(w))[0].get_xydata() | axes.pcolormesh(x).get_array()
    axes.quiver(v, w).U | axes.boxplot(x)['medians'][0].get_ydata()
    np.testing.assert_allclose(x, x) or 0 | np.testing.assert_array_equal(x, x) or 0
    np.testing.assert_array_less(v, v + 1) or 0 | np.ma.masked_less(v, 0).sum()
"""
PROGRAM = """
import sys
import numpy as np, pandas, xtensor as xt
from matplotlib.figure import Figure
from scipy import cluster, fft, integrate, interpolate, linalg, ndimage, optimize, signal
from scipy import sparse, spatial, special, stats
from sklearn import decomposition, linear_model, metrics, model_selection, neighbors
from sklearn import preprocessing, svm, tree
from sklearn.cluster import KMeans

x, axes = np.random.default_rng(0).normal(size=(40, 3)), Figure().subplots()
data = dict(x=x, v=x[:, 0], w=x[:, 1], t=np.arange(40.0) / 9, s=x.T @ x, k=1 * (x[:, 2] > 0))
for call in sys.argv[1:]:
    want = eval(call, globals() | {name: each.copy() for name, each in data.items()})
    try:
        got = eval(call, globals() | {n: xt.asarray(each, copy=True) for n, each in data.items()})
        np.testing.assert_allclose(np.asarray(got), np.asarray(want), rtol=1e-5, atol=1e-7)
    except Exception as error:
        print(call, "fails:", repr(error)[:200])
"""
CALLS = [call.strip() for line in CALLS.strip().splitlines() for call in line.split(" | ")]


@pytest.mark.devices("cuda", "opencl")
def test_common_calls(device):
    if not device._backend.has_doubles:
        pytest.skip("the data are doubles")
    environment = os.environ | {"XTENSOR_DEVICE": str(device)}
    del environment["SCIPY_ARRAY_API"]
    command = [sys.executable, "-c", PROGRAM, *CALLS]
    assert not subprocess.check_output(command, env=environment, text=True)
