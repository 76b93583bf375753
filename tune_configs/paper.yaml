# Korshunova 2018: SeqGAN on VGG16's last hidden layer, with the paper's subset of COCO.
# The paper leaves the epoch counts and G's structure open.
data:
  source: coco
  encoder: vgg16
  subset: [32000, 8000]
generator:
  kind: lstm
  max_length: 20
  attention_heads: 0
  word_match: false
discriminator:
  embedding: 64
  filters: {1: 100, 2: 200, 3: 200, 4: 200, 5: 200, 6: 100, 7: 100, 8: 100, 9: 100, 10: 100, 15: 160, 20: 160}
  dropout: 0.25
  sees_image: false
  learning_rate: 0.0001
  weight_decay: 0
  max_accuracy: null
reward:
  discriminator: 1
  cider: 0
policy:
  estimator: monte_carlo
  samples: 1
  completions: 16
  learning_rate: 0.0001
  weight_decay: 0
  likelihood_weight: 0
  max_lag: 0
validation:
  images: 8000
decoding:
  method: beam
  length_bonus: 0
schedule:
  generator_pretrain_epochs: 8
  discriminator_pretrain_epochs: 3
  adversarial_epochs: 5
  generator_epochs: 1
  discriminator_epochs: 1
  turn_batches: null
search:
  trials: 12
  space:
    schedule.generator_pretrain_epochs: [5, 10, 20]
    schedule.discriminator_pretrain_epochs: [1, 3, 5]
    schedule.adversarial_epochs: [5, 10, 25]
    schedule.generator_epochs: [1, 2]
    schedule.discriminator_epochs: [1, 3]
