profile: laptop
dataset: mnist
ood: fashion_mnist
cuts: [SE-1, SE-2, DE]
members: 5
epochs: 2
batch_size: 128
