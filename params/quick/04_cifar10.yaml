profile: quick
dataset: digits
cuts: [SE-1, SE-2, SE-3, SE-4, DE]
members: 5
epochs: 4
batch_size: 64
dropout_p: 0.1
dropconnect_p: 0.1
