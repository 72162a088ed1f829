profile: laptop
dataset: cifar10
ood: svhn
cuts: [SE-1, SE-2, DE]
members: 5
epochs: 8
batch_size: 64
flip: true
