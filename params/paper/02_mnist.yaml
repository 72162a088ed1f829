profile: paper
dataset: mnist
ood: fashion_mnist
hold_out: false
cuts: [SE-1, SE-2, DE]
members: 15
recipe: paper
epochs: 30
batch_size: 32
