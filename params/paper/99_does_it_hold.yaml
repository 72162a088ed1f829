profile: paper
experiments: [03_svhn]
compare_recipes: false  # the verdicts come from the other notebooks' tables
