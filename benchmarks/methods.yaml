# Every raw method on five standard splits of three UCI sets.
data:
  concrete: {factory: "study_data:uci", with: {name: concrete}}
  energy: {factory: "study_data:uci", with: {name: energy}}
  yacht: {factory: "study_data:uci", with: {name: yacht}}
methods:
  [
    single, bagging, batch_ensemble, cv_ensemble, ensemble, masksembles, snapshot, mc_dropout,
    laplace, swag, tta, radial, rank1, vbll, vi, vi_alpha, dkl, due, sngp, hmc, sghmc, sgld,
    subspace, card, density_layers, dvi, epinet, zigzag, vi_latent, gp,
    # Each changes one thing, to show why a method has a higher RMSE than the plain network.
    {name: single, head: point, label: single with the point head},
    {name: mc_dropout, rate: 0.005},
    {name: rank1, prior_std: 0.01},
  ]
calibrate: false
folds: 5
seeds: 1
score: nll
