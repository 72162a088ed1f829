profile: quick
dataset: digits
held_out_classes: [8, 9]
cuts: [SE-2, SE-3, DE]
methods: [ideas:Smooth]  # the class Smooth in ideas.py, beside this file
members: 5
epochs: 4
batch_size: 64
