profile: quick
dataset: digits
held_out_classes: [8, 9]  # never trained on: they are the OOD set
cuts: [SE-1, SE-2, SE-3, SE-4, DE]
members: 5
epochs: 4
batch_size: 64
dropout_p: 0.5
dropconnect_p: 0.4
