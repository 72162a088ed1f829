profile: paper
dataset: svhn
ood: cifar10
hold_out: false
cuts: [SE-1, SE-2, SE-3, SE-4, DE]
members: 15
recipe: paper
epochs: 30
batch_size: 32
dropout_p: 0.5
dropconnect_p: 0.4
