profile: laptop
dataset: toy
cuts: [SE-1, SE-2, DE]
members: 15
seeds: 5
recipe: paper
epochs: 50
batch_size: 32
