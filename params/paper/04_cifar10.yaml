profile: paper
dataset: cifar10
ood: svhn
hold_out: false
cuts: [SE-1, SE-2, DE]
members: 15
recipe: paper
epochs: 100
batch_size: 128
weight_decay: 2e-4  # the author's code has this penalty; the appendix leaves it out
flip: true
shift: 4
dropout_p: 0.1
dropconnect_p: 0.1
