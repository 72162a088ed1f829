profile: laptop
dataset: svhn
ood: cifar10
cuts: [SE-1, SE-2, SE-3, SE-4, DE]
members: 5
epochs: 3
batch_size: 128
dropout_p: 0.5
dropconnect_p: 0.4
