# Every raw method in one run on Fashion-MNIST.
data:
  fashion: {factory: "study_data:fashion"}
nets: ["study_data:convolutional"]
methods:
  [
    single, bagging, batch_ensemble, cv_ensemble, ensemble, masksembles, snapshot, mc_dropout,
    laplace, swag, tta, radial, rank1, vbll, vi, vi_alpha, dkl, due, sngp, hmc, sghmc, sgld,
    subspace, card, density_layers, dvi, epinet, zigzag,
  ]
training: {epochs: 10}
calibrate: false
seeds: 1
