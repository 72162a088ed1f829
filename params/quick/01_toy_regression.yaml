profile: quick
dataset: toy
cuts: [SE-1, SE-2, DE]
members: 5
recipe: paper
epochs: 20
batch_size: 32
